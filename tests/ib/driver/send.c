// SPDX-License-Identifier: MIT OR GPL-2.0
// Working through send queues, and RC's retries.
#include "simib.h"

enum { RETRY_FOR_EVER = 7 };

int gather(struct queue_pair* queue_pair, const struct rxe_send_wqe* request, u32 offset,
           void* bytes, u32 length) {
  if (!(request->wr.send_flags & IB_SEND_INLINE)) {
    return copy_segments(queue_pair->ib.pd, &request->dma, offset, bytes, length, 0);
  }
  if (offset + length > queue_pair->attributes.cap.max_inline_data) return -EMSGSIZE;
  memcpy(bytes, request->dma.inline_data + offset, length);
  return 0;
}

static enum ib_wc_opcode completion_opcode(enum ib_wr_opcode opcode) {
  if (opcode == IB_WR_RDMA_READ) return IB_WC_RDMA_READ;
  return opcode < IB_WR_SEND ? IB_WC_RDMA_WRITE : IB_WC_SEND;
}

/// Turns an outcome that calls for a retry into an error once the retries are used up.
static int count_retry(struct queue_pair* sender, int outcome) {
  const struct ib_qp_attr* limits = &sender->attributes;

  if (outcome == RECEIVER_NOT_READY && limits->rnr_retry != RETRY_FOR_EVER &&
      sender->retries++ >= limits->rnr_retry) {
    return IB_WC_RNR_RETRY_EXC_ERR;
  }
  if (outcome == NO_ANSWER && limits->timeout && sender->retries++ >= limits->retry_cnt) {
    return IB_WC_RETRY_EXC_ERR;
  }
  return outcome;
}

static void retry_later(struct queue_pair* sender, int outcome) {
  const u64 nanoseconds = outcome == NO_ANSWER ? 4096ULL << sender->attributes.timeout : 0;

  sender->retry_at = jiffies + nsecs_to_jiffies(nanoseconds) + 1;
  list_add_tail(&sender->waiting, &fabric.waiting);
  mod_timer(&fabric.retry_timer, jiffies + 1);
}

static void finish_send(struct queue_pair* sender, const struct rxe_send_wqe* request,
                        enum ib_wc_status status) {
  const bool is_signalled = sender->signals_all || request->wr.send_flags & IB_SEND_SIGNALED;
  struct ib_wc completion = {.wr_id = request->wr.wr_id,
                             .status = status,
                             .opcode = completion_opcode(request->wr.opcode),
                             .byte_len = request->dma.length,
                             .qp = &sender->ib};

  sender->retries = 0;
  ring_pop(&sender->sends);
  if (status || is_signalled) complete_request(sender->ib.send_cq, &completion, false);
  if (status) fail_queue_pair(sender);
}

static void run_send_queue(struct queue_pair* sender) {
  const enum ib_qp_state* state = &sender->attributes.qp_state;

  if (*state == IB_QPS_ERR) flush_queue_pair(sender);
  while (*state == IB_QPS_RTS && list_empty(&sender->waiting) && ring_count(&sender->sends)) {
    const struct rxe_send_wqe* request = ring_front(&sender->sends);
    int outcome = sender->ib.qp_type == IB_QPT_RC ? send_connected(sender, request)
                                                  : send_datagram(sender, request);

    if (*state != IB_QPS_RTS) return;  // It was its own receiver, and has been flushed.
    outcome = count_retry(sender, outcome);
    if (outcome < 0) {
      retry_later(sender, outcome);
    } else {
      finish_send(sender, request, outcome);
    }
  }
}

void retry_waiting_sends(struct timer_list* timer) {
  const unsigned long interrupts = lock_fabric();
  struct queue_pair *sender, *next;

  list_for_each_entry_safe(sender, next, &fabric.waiting, waiting) {
    if (time_before(jiffies, sender->retry_at)) continue;
    list_del_init(&sender->waiting);
    run_send_queue(sender);
  }
  if (!list_empty(&fabric.waiting)) mod_timer(timer, jiffies + 1);
  unlock_fabric(interrupts);
}

static bool enqueue_kernel_send(struct queue_pair* sender, const struct ib_send_wr* request) {
  struct rxe_send_wqe* entry = ring_back(&sender->sends);

  if (!entry || sender->ib.qp_type == IB_QPT_RC ||
      request->num_sge > sender->attributes.cap.max_send_sge) {
    return false;
  }
  entry->wr.wr_id = request->wr_id;
  entry->wr.opcode = request->opcode;
  entry->wr.send_flags = request->send_flags & ~IB_SEND_INLINE;
  entry->wr.ex.imm_data = request->ex.imm_data;
  entry->wr.wr.ud.remote_qpn = ud_wr(request)->remote_qpn;
  entry->wr.wr.ud.remote_qkey = ud_wr(request)->remote_qkey;
  entry->wr.wr.ud.pkey_index = ud_wr(request)->pkey_index;
  entry->wr.wr.ud.ah_num = OWNER(address_handle, ud_wr(request)->ah)->id;
  store_segments(&entry->dma, request->sg_list, request->num_sge);
  ring_push(&sender->sends);
  return true;
}

// The provider writes its requests to the ring, and then posts none as its doorbell.
static int post_sends(struct ib_qp* verbs, const struct ib_send_wr* request,
                      const struct ib_send_wr** refused) {
  struct queue_pair* sender = OWNER(queue_pair, verbs);
  const unsigned long interrupts = lock_fabric();

  if (sender->is_users) request = NULL;
  while (request && enqueue_kernel_send(sender, request)) request = request->next;
  run_send_queue(sender);
  unlock_fabric(interrupts);
  *refused = request;
  return request ? -ENOMEM : 0;
}

const struct ib_device_ops send_operations = {.post_send = post_sends};
