// SPDX-License-Identifier: MIT OR GPL-2.0
// Completion queues.
#include "simib.h"

static struct ib_uverbs_wc completion_for_user(const struct ib_wc* completion) {
  return (struct ib_uverbs_wc){.wr_id = completion->wr_id,
                               .status = completion->status,
                               .opcode = completion->opcode,
                               .byte_len = completion->byte_len,
                               .ex.imm_data = completion->ex.imm_data,
                               .qp_num = completion->qp->qp_num,
                               .src_qp = completion->src_qp,
                               .wc_flags = completion->wc_flags,
                               .pkey_index = completion->pkey_index,
                               .slid = completion->slid,
                               .sl = completion->sl,
                               .port_num = completion->port_num};
}

void complete_request(struct ib_cq* verbs, struct ib_wc* completion, bool solicited) {
  struct completion_queue* queue = OWNER(completion_queue, verbs);
  void* entry = ring_back(&queue->ring);

  if (!entry) {
    struct ib_event overrun = {verbs->device, .element.cq = verbs, .event = IB_EVENT_CQ_ERR};

    if (verbs->event_handler) verbs->event_handler(&overrun, verbs->cq_context);
    return;
  }
  completion->port_num = 1;
  if (queue->is_users) {
    *(struct ib_uverbs_wc*)entry = completion_for_user(completion);
  } else {
    *(struct ib_wc*)entry = *completion;
  }
  ring_push(&queue->ring);
  if (queue->armed == IB_CQ_NEXT_COMP || (queue->armed && (solicited || completion->status))) {
    queue->armed = 0;
    tasklet_schedule(&queue->notifier);
  }
}

// Deferred, because the MAD layer posts under a lock that its handlers take.
static void notify_consumer(struct tasklet_struct* notifier) {
  struct completion_queue* queue = container_of(notifier, struct completion_queue, notifier);

  if (queue->ib.comp_handler) queue->ib.comp_handler(&queue->ib, queue->ib.cq_context);
}

static int create_completion_queue(struct ib_cq* verbs, const struct ib_cq_init_attr* wanted,
                                   struct ib_udata* user) {
  struct completion_queue* queue = OWNER(completion_queue, verbs);
  const u32 entry_size = user ? sizeof(struct ib_uverbs_wc) : sizeof(struct ib_wc);
  struct rxe_create_cq_resp response = {};
  u32 depth = wanted->cqe;
  int error;

  if (wanted->flags || !depth || depth > MAX_COMPLETIONS) return -EINVAL;
  queue->is_users = user;
  tasklet_setup(&queue->notifier, notify_consumer);
  error = ring_create(&queue->ring, &depth, entry_size, &response.mi);
  verbs->cqe = depth;
  if (!error) error = answer_user(user, &response, sizeof(response));
  if (error) ring_free(&queue->ring);
  return error;
}

static int destroy_completion_queue(struct ib_cq* verbs, struct ib_udata* user) {
  tasklet_kill(&OWNER(completion_queue, verbs)->notifier);
  ring_free(&OWNER(completion_queue, verbs)->ring);
  return 0;
}

static int poll_completions(struct ib_cq* verbs, int most, struct ib_wc* completions) {
  struct ring* ring = &OWNER(completion_queue, verbs)->ring;
  const unsigned long interrupts = lock_fabric();
  int count = 0;

  for (; count < most && ring_count(ring); ring_pop(ring)) {
    completions[count++] = *(struct ib_wc*)ring_front(ring);
  }
  unlock_fabric(interrupts);
  return count;
}

static int arm_completion_queue(struct ib_cq* verbs, enum ib_cq_notify_flags flags) {
  struct completion_queue* queue = OWNER(completion_queue, verbs);
  const unsigned long interrupts = lock_fabric();
  const bool has_missed = (flags & IB_CQ_REPORT_MISSED_EVENTS) && ring_count(&queue->ring);

  if (queue->armed != IB_CQ_NEXT_COMP) queue->armed = flags & IB_CQ_SOLICITED_MASK;
  unlock_fabric(interrupts);
  return has_missed;
}

const struct ib_device_ops completion_operations = {
    .create_cq = create_completion_queue,
    .destroy_cq = destroy_completion_queue,
    .poll_cq = poll_completions,
    .req_notify_cq = arm_completion_queue,
    INIT_RDMA_OBJ_SIZE(ib_cq, completion_queue, ib)};
