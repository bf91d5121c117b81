// SPDX-License-Identifier: MIT OR GPL-2.0
// Making queue pairs, and their states.
#include "simib.h"

enum { FIRST_ORDINARY_QP = 16, PSN_MASK = 0xffffff };

struct queue_pair* find_queue_pair(struct hca* hca, u32 number) {
  struct queue_pair* found =
      number <= IB_QPT_GSI ? hca->management[number] : idr_find(&fabric.queue_pairs, number);

  return found && found->hca == hca ? found : NULL;
}

void raise_queue_pair_event(struct queue_pair* queue_pair, enum ib_event_type type) {
  struct ib_qp* verbs = &queue_pair->ib;
  struct ib_event event = {verbs->device, .element.qp = verbs, .event = type};

  if (verbs->event_handler) verbs->event_handler(&event, verbs->qp_context);
}

static void flush_ring(struct queue_pair* queue_pair, struct ring* ring, struct ib_cq* queue,
                       enum ib_wc_opcode opcode) {
  // Both kinds of request start with their id.
  for (const u64* id; (id = ring_front(ring)); ring_pop(ring)) {
    struct ib_wc flushed = {
        .wr_id = *id, .status = IB_WC_WR_FLUSH_ERR, .opcode = opcode, .qp = &queue_pair->ib};

    complete_request(queue, &flushed, false);
  }
}

void flush_queue_pair(struct queue_pair* queue_pair) {
  flush_ring(queue_pair, &queue_pair->sends, queue_pair->ib.send_cq, IB_WC_SEND);
  flush_ring(queue_pair, &queue_pair->receives, queue_pair->ib.recv_cq, IB_WC_RECV);
}

void fail_queue_pair(struct queue_pair* queue_pair) {
  const bool had_failed = queue_pair->attributes.qp_state == IB_QPS_ERR;

  queue_pair->attributes.qp_state = IB_QPS_ERR;
  flush_queue_pair(queue_pair);
  if (!had_failed && queue_pair->ib.srq) {
    raise_queue_pair_event(queue_pair, IB_EVENT_QP_LAST_WQE_REACHED);
  }
}

static void reset_queue_pair(struct queue_pair* queue_pair) {
  while (ring_front(&queue_pair->sends)) ring_pop(&queue_pair->sends);
  while (ring_front(&queue_pair->receives)) ring_pop(&queue_pair->receives);
  list_del_init(&queue_pair->waiting);
  queue_pair->is_established = false;
  queue_pair->retries = 0;
}

static int check_creation(const struct ib_qp_init_attr* wanted) {
  const struct ib_qp_cap* sizes = &wanted->cap;
  const enum ib_qp_type type = wanted->qp_type;

  if (wanted->create_flags || (type > IB_QPT_GSI && type != IB_QPT_UD && type != IB_QPT_RC)) {
    return -EOPNOTSUPP;
  }
  if (max(sizes->max_send_sge, sizes->max_recv_sge) > MAX_SEGMENTS ||
      max(sizes->max_send_wr, sizes->max_recv_wr) > MAX_QUEUE_DEPTH ||
      sizes->max_inline_data > MAX_INLINE) {
    return -EINVAL;
  }
  return 0;
}

static int create_rings(struct queue_pair* queue_pair, struct ib_qp_init_attr* wanted,
                        struct ib_udata* user) {
  struct rxe_create_qp_resp response = {};
  struct ib_qp_cap* sizes = &wanted->cap;
  int error;

  // Inline data and the list of segments share their room.
  sizes->max_inline_data =
      max_t(u32, sizes->max_inline_data, sizes->max_send_sge * sizeof(struct rxe_sge));
  error = ring_create(&queue_pair->sends, &sizes->max_send_wr,
                      sizeof(struct rxe_send_wqe) + sizes->max_inline_data, &response.sq_mi);
  if (!error && !wanted->srq) {
    error = ring_create(&queue_pair->receives, &sizes->max_recv_wr,
                        sizeof(struct rxe_recv_wqe) + sizes->max_recv_sge * sizeof(struct rxe_sge),
                        &response.rq_mi);
  }
  queue_pair->attributes.cap = *sizes;
  return error ?: answer_user(user, &response, sizeof(response));
}

/// Returns its number or a negative error.
static int publish_queue_pair(struct queue_pair* queue_pair, enum ib_qp_type type) {
  if (type > IB_QPT_GSI) return add_object(&fabric.queue_pairs, queue_pair, FIRST_ORDINARY_QP);
  WRITE_ONCE(queue_pair->hca->management[type], queue_pair);
  return type;
}

static int create_queue_pair(struct ib_qp* verbs, struct ib_qp_init_attr* wanted,
                             struct ib_udata* user) {
  struct queue_pair* queue_pair = OWNER(queue_pair, verbs);
  int result;

  queue_pair->hca = OWNER(hca, verbs->device);
  queue_pair->is_users = user;
  queue_pair->signals_all = wanted->sq_sig_type == IB_SIGNAL_ALL_WR;
  INIT_LIST_HEAD(&queue_pair->waiting);
  result = check_creation(wanted) ?: create_rings(queue_pair, wanted, user);
  if (!result) result = publish_queue_pair(queue_pair, wanted->qp_type);
  if (result >= 0) {
    verbs->qp_num = result;
    return 0;
  }
  ring_free(&queue_pair->sends);
  ring_free(&queue_pair->receives);
  return result;
}

static int destroy_queue_pair(struct ib_qp* verbs, struct ib_udata* user) {
  struct queue_pair* queue_pair = OWNER(queue_pair, verbs);
  const unsigned long interrupts = lock_fabric();

  list_del_init(&queue_pair->waiting);
  if (verbs->qp_num > IB_QPT_GSI) {
    idr_remove(&fabric.queue_pairs, verbs->qp_num);
  } else {
    queue_pair->hca->management[verbs->qp_num] = NULL;
  }
  unlock_fabric(interrupts);
  ring_free(&queue_pair->sends);
  ring_free(&queue_pair->receives);
  return 0;
}

static void take_attributes(struct ib_qp_attr* own, const struct ib_qp_attr* given, int mask) {
  if (mask & IB_QP_PKEY_INDEX) own->pkey_index = given->pkey_index;
  if (mask & IB_QP_QKEY) own->qkey = given->qkey;
  if (mask & IB_QP_PORT) own->port_num = given->port_num;
  if (mask & IB_QP_ACCESS_FLAGS) own->qp_access_flags = given->qp_access_flags;
  if (mask & IB_QP_AV) own->ah_attr = given->ah_attr;
  if (mask & IB_QP_PATH_MTU) own->path_mtu = given->path_mtu;
  if (mask & IB_QP_DEST_QPN) own->dest_qp_num = given->dest_qp_num;
  if (mask & IB_QP_RQ_PSN) own->rq_psn = given->rq_psn & PSN_MASK;
  if (mask & IB_QP_SQ_PSN) own->sq_psn = given->sq_psn & PSN_MASK;
  if (mask & IB_QP_TIMEOUT) own->timeout = given->timeout;
  if (mask & IB_QP_RETRY_CNT) own->retry_cnt = given->retry_cnt;
  if (mask & IB_QP_RNR_RETRY) own->rnr_retry = given->rnr_retry;
  if (mask & IB_QP_MIN_RNR_TIMER) own->min_rnr_timer = given->min_rnr_timer;
  if (mask & IB_QP_MAX_QP_RD_ATOMIC) own->max_rd_atomic = given->max_rd_atomic;
  if (mask & IB_QP_MAX_DEST_RD_ATOMIC) own->max_dest_rd_atomic = given->max_dest_rd_atomic;
  own->ah_attr.grh.sgid_attr = NULL;  // The reference is the caller's.
}

static int modify_queue_pair(struct ib_qp* verbs, struct ib_qp_attr* given, int mask,
                             struct ib_udata* user) {
  struct queue_pair* queue_pair = OWNER(queue_pair, verbs);
  struct ib_qp_attr* own = &queue_pair->attributes;
  const unsigned long interrupts = lock_fabric();
  const enum ib_qp_state next = mask & IB_QP_STATE ? given->qp_state : own->qp_state;
  const bool is_valid = ib_modify_qp_is_ok(own->qp_state, next, verbs->qp_type, mask) &&
                        !(mask & IB_QP_PKEY_INDEX && given->pkey_index >= PKEY_TABLE_LENGTH);

  if (is_valid) {
    take_attributes(own, given, mask);
    if (next == IB_QPS_ERR) fail_queue_pair(queue_pair);
    if (next == IB_QPS_RESET) reset_queue_pair(queue_pair);
    own->qp_state = next;
  }
  unlock_fabric(interrupts);
  return is_valid ? 0 : -EINVAL;
}

static int query_queue_pair(struct ib_qp* verbs, struct ib_qp_attr* attributes, int mask,
                            struct ib_qp_init_attr* creation) {
  *attributes = OWNER(queue_pair, verbs)->attributes;
  attributes->cur_qp_state = attributes->qp_state;
  creation->cap = attributes->cap;
  return 0;
}

const struct ib_device_ops queue_pair_operations = {.create_qp = create_queue_pair,
                                                    .modify_qp = modify_queue_pair,
                                                    .query_qp = query_queue_pair,
                                                    .destroy_qp = destroy_queue_pair,
                                                    INIT_RDMA_OBJ_SIZE(ib_qp, queue_pair, ib)};
