// SPDX-License-Identifier: MIT OR GPL-2.0
// Receive queues, shared ones too. The provider posts to them without telling the kernel.
#include "simib.h"

static struct ring* receive_ring(struct queue_pair* queue_pair) {
  struct ib_srq* shared = queue_pair->ib.srq;

  return shared ? &OWNER(shared_receive_queue, shared)->ring : &queue_pair->receives;
}

bool can_receive(const struct queue_pair* queue_pair) {
  return queue_pair && queue_pair->attributes.qp_state >= IB_QPS_RTR &&
         queue_pair->attributes.qp_state != IB_QPS_ERR;
}

struct rxe_recv_wqe* next_receive(struct queue_pair* queue_pair) {
  return ring_front(receive_ring(queue_pair));
}

int scatter(struct queue_pair* queue_pair, u32 offset, void* bytes, u32 length) {
  struct ib_pd* domain = queue_pair->ib.srq ? queue_pair->ib.srq->pd : queue_pair->ib.pd;

  return copy_segments(domain, &next_receive(queue_pair)->dma, offset, bytes, length,
                       IB_ACCESS_LOCAL_WRITE);
}

static void check_limit(struct ib_srq* verbs) {
  struct shared_receive_queue* queue = OWNER(shared_receive_queue, verbs);
  struct ib_event event = {verbs->device, .element.srq = verbs,
                           .event = IB_EVENT_SRQ_LIMIT_REACHED};

  if (ring_count(&queue->ring) >= queue->limit) return;
  queue->limit = 0;
  if (verbs->event_handler) verbs->event_handler(&event, verbs->srq_context);
}

void finish_receive(struct queue_pair* queue_pair, struct ib_wc* completion, int error,
                    bool solicited) {
  completion->wr_id = next_receive(queue_pair)->wr_id;
  completion->qp = &queue_pair->ib;
  if (error) completion->status = error == -EMSGSIZE ? IB_WC_LOC_LEN_ERR : IB_WC_LOC_PROT_ERR;
  ring_pop(receive_ring(queue_pair));
  complete_request(queue_pair->ib.recv_cq, completion, solicited);
  if (queue_pair->ib.srq) check_limit(queue_pair->ib.srq);
  if (error) fail_queue_pair(queue_pair);
}

static int post_kernel_receives(struct ib_qp* verbs, const struct ib_recv_wr* request,
                                const struct ib_recv_wr** refused) {
  struct queue_pair* queue_pair = OWNER(queue_pair, verbs);
  const unsigned long interrupts = lock_fabric();

  for (; request; request = request->next) {
    struct rxe_recv_wqe* entry = ring_back(&queue_pair->receives);

    if (!entry || request->num_sge > queue_pair->attributes.cap.max_recv_sge) break;
    entry->wr_id = request->wr_id;
    store_segments(&entry->dma, request->sg_list, request->num_sge);
    ring_push(&queue_pair->receives);
  }
  if (queue_pair->attributes.qp_state == IB_QPS_ERR) flush_queue_pair(queue_pair);
  unlock_fabric(interrupts);
  *refused = request;
  return request ? -ENOMEM : 0;
}

static int create_shared_queue(struct ib_srq* verbs, struct ib_srq_init_attr* wanted,
                               struct ib_udata* user) {
  struct shared_receive_queue* queue = OWNER(shared_receive_queue, verbs);
  struct rxe_create_srq_resp response = {};
  int error;

  // Without one of its own, IPoIB stays in datagram mode.
  if (!user || wanted->srq_type != IB_SRQT_BASIC) return -EOPNOTSUPP;
  if (wanted->attr.max_sge > MAX_SEGMENTS || wanted->attr.max_wr > MAX_QUEUE_DEPTH) return -EINVAL;
  queue->segments = wanted->attr.max_sge;
  error = ring_create(&queue->ring, &wanted->attr.max_wr,
                      sizeof(struct rxe_recv_wqe) + queue->segments * sizeof(struct rxe_sge),
                      &response.mi);
  if (!error) error = answer_user(user, &response, sizeof(response));
  if (error) ring_free(&queue->ring);
  return error;
}

static int modify_shared_queue(struct ib_srq* verbs, struct ib_srq_attr* given,
                               enum ib_srq_attr_mask mask, struct ib_udata* user) {
  if (mask != IB_SRQ_LIMIT) return -EINVAL;
  WRITE_ONCE(OWNER(shared_receive_queue, verbs)->limit, given->srq_limit);
  return 0;
}

static int query_shared_queue(struct ib_srq* verbs, struct ib_srq_attr* attributes) {
  const struct shared_receive_queue* queue = OWNER(shared_receive_queue, verbs);

  *attributes = (struct ib_srq_attr){queue->ring.index_mask, queue->segments, queue->limit};
  return 0;
}

static int destroy_shared_queue(struct ib_srq* verbs, struct ib_udata* user) {
  ring_free(&OWNER(shared_receive_queue, verbs)->ring);
  return 0;
}

const struct ib_device_ops receive_operations = {
    .post_recv = post_kernel_receives,
    .create_srq = create_shared_queue,
    .modify_srq = modify_shared_queue,
    .query_srq = query_shared_queue,
    .destroy_srq = destroy_shared_queue,
    INIT_RDMA_OBJ_SIZE(ib_srq, shared_receive_queue, ib)};
