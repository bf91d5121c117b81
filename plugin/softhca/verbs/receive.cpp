// Receive queues, shared or not.
#include <algorithm>
#include <bit>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

int add_receive(const Driver& driver, ReceiveQueue& queue, const ibv_recv_wr& wanted,
                std::uint32_t position) {
  if (static_cast<std::uint32_t>(wanted.num_sge) > queue.max_entries) {
    return refuse(EINVAL, "a receive has %d scatter entries; its queue was made for %u",
                  wanted.num_sge, queue.max_entries);
  }
  if (queue.free_slots.empty()) {
    return refuse(ENOMEM, "the receive queue is full at %u requests", queue.depth);
  }
  const ReceiveRing& ring = *queue.ring;
  const std::uint32_t slot = queue.free_slots.back();
  queue.free_slots.pop_back();
  ReceiveRequest& request = ring.request(slot);
  request.id = wanted.wr_id;
  request.entry_count = wanted.num_sge;
  std::uint64_t capacity = 0;
  for (int index = 0; index < wanted.num_sge; ++index) {
    request.entries()[index] = wanted.sg_list[index];
    capacity += wanted.sg_list[index].length;
  }
  // A device notices a bad key only when a message arrives, so the verdict waits in the ticket.
  Segments buffer;
  const char* fault =
      resolve_entries(*driver.process, ring.protection_domain,
                      {request.entries(), request.entry_count}, IBV_ACCESS_LOCAL_WRITE, buffer);
  if (fault != nullptr) explain("a posted receive will fail: %s", fault);
  ring.tickets[position & ring.mask] = {
      slot, fault != nullptr,
      static_cast<std::uint32_t>(std::min<std::uint64_t>(capacity, max_message_size))};
  return 0;
}

int add_receives(Driver& driver, ReceiveQueue& queue, ibv_recv_wr* request,
                 ibv_recv_wr** bad_request) {
  ++driver.counters().post_receive_calls;
  std::uint32_t posted = queue.ring->posted.load(std::memory_order_relaxed);
  int error = 0;
  for (; request != nullptr; request = request->next, ++posted) {
    error = add_receive(driver, queue, *request, posted);
    if (error == 0) continue;
    *bad_request = request;
    break;
  }
  queue.ring->posted.store(posted, std::memory_order_release);
  return error;
}

int check_shared_queue(const ibv_context* context, const ibv_srq_init_attr_ex& wanted, bool xrc) {
  if (!family().srq) return refuse(EOPNOTSUPP, "the HCA has no SRQs");
  if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || wanted.pd == nullptr ||
      wanted.pd->context != context) {
    return refuse(EINVAL, "an SRQ needs a protection domain of its context");
  }
  if (wanted.attr.max_wr == 0 || wanted.attr.max_wr > max_queue_depth ||
      wanted.attr.max_sge > family().scatter_entries) {
    return refuse(EINVAL, "an SRQ of %u requests with %u scatter entries is out of range",
                  wanted.attr.max_wr, wanted.attr.max_sge);
  }
  constexpr std::uint32_t xrc_fields = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  if (xrc &&
      ((wanted.comp_mask & xrc_fields) != xrc_fields || wanted.xrcd == nullptr ||
       wanted.cq == nullptr || wanted.xrcd->context != context || wanted.cq->context != context)) {
    return refuse(EINVAL, "an XRC SRQ needs an XRC domain and a CQ of its context");
  }
  return 0;
}

bool publish_xrc_queue(const Call& call, SharedReceiveQueue& queue,
                       const ibv_srq_init_attr_ex& wanted) {
  const FabricLock lock;
  queue.record = reserve_queue(*call.driver.process, call.context.device_index, QueueKind::xrc_srq);
  if (queue.record == nullptr) return false;
  queue.domain = static_cast<XrcDomain*>(wanted.xrcd);
  queue.completions = static_cast<CompletionQueue*>(wanted.cq);
  ++queue.domain->users;
  ++queue.completions->users;
  queue.record->xrc_domain = queue.domain->claim->number;
  queue.record->protection_domain = wanted.pd->handle;
  queue.record->receives = queue.queue.ring;
  queue.record->receive_completions = queue.completions->ring;
  publish_queue(*queue.record);
  return true;
}

void withdraw_xrc_queue(SharedReceiveQueue& queue) {
  const FabricLock lock;
  release_queue(*queue.record);
  discard_completions(*queue.completions, &queue.queue, std::nullopt);
  --queue.domain->users;
  --queue.completions->users;
}

}  // namespace

bool create_receive_queue(Driver& driver, ReceiveQueue& queue, const ibv_pd& domain,
                          std::uint32_t depth, std::uint32_t max_entries) {
  const std::uint32_t slots = std::bit_ceil(depth);
  const std::size_t request_size = sizeof(ReceiveRequest) + max_entries * sizeof(ibv_sge);
  const std::size_t tickets_size = slots * sizeof(ReceiveTicket);
  const FabricLock lock;
  queue.ring = {
      allocate_block(*driver.process, sizeof(ReceiveRing) + tickets_size + depth * request_size)};
  if (!queue.ring) return false;
  queue.depth = depth;
  queue.max_entries = max_entries;
  ReceiveRing& ring = *queue.ring;
  ring.owner_queue = &queue;
  ring.tickets = {queue.ring.offset + sizeof ring};
  ring.requests = {ring.tickets.offset + tickets_size};
  ring.mask = slots - 1;
  ring.request_size = request_size;
  ring.protection_domain = domain.handle;
  empty_receive_queue(queue);
  return true;
}

void empty_receive_queue(ReceiveQueue& queue) {
  queue.ring->taken = queue.ring->known_posted = queue.ring->posted;
  queue.free_slots.clear();
  for (std::uint32_t slot = queue.depth; slot > 0; --slot) queue.free_slots.push_back(slot - 1);
}

void free_shared_memory(Driver& driver, std::uint64_t offset) {
  const FabricLock lock;
  free_blocks(*driver.process, offset);
}

int post_receive(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad_request) {
  auto& queue_pair = *static_cast<QueuePair*>(qp);
  Driver& driver = *context_of(qp->context).driver;
  const QueueRecord& record = *queue_pair.record;
  if (driver.inherited || !queue_pair.receives.ring || record.state == IBV_QPS_RESET) {
    *bad_request = request;
    return refuse(EINVAL, "QP %#x is in RESET, or has no receive queue of its own", qp->qp_num);
  }
  std::unique_lock lock(driver.mutex);
  const int error = add_receives(driver, queue_pair.receives, request, bad_request);
  // Whoever fails the QP sets its state and then flushes, so one of the two sees these requests.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (record.state == IBV_QPS_ERR) {
    const ProcessLock process_lock(*driver.process);
    flush_receives(*driver.process, record);
  }
  return error;
}

int post_shared_receive(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad_request) {
  Driver& driver = *context_of(srq->context).driver;
  if (driver.inherited) {
    *bad_request = request;
    return EACCES;
  }
  const std::lock_guard lock(driver.mutex);
  return add_receives(driver, static_cast<SharedReceiveQueue*>(srq)->queue, request, bad_request);
}

ibv_srq* create_shared_receive_queue(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  const bool typed = (wanted->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0;
  const bool xrc = typed && wanted->srq_type == IBV_SRQT_XRC;
  if (typed && !xrc && wanted->srq_type != IBV_SRQT_BASIC) {
    return refuse(EOPNOTSUPP, "SRQs are basic or XRC");
  }
  if (const int error = check_shared_queue(context, *wanted, xrc)) return Failure{error};
  auto queue = std::make_unique<SharedReceiveQueue>();
  queue->context = context;
  queue->srq_context = wanted->srq_context;
  queue->pd = wanted->pd;
  wanted->attr.max_sge = std::max(wanted->attr.max_sge, 1U);
  if (!create_receive_queue(call.driver, queue->queue, *wanted->pd, wanted->attr.max_wr,
                            wanted->attr.max_sge)) {
    return refuse(ENOMEM, "the fabric has no memory for an SRQ");
  }
  if (xrc && !publish_xrc_queue(call, *queue, *wanted)) {
    free_shared_memory(call.driver, queue->queue.ring.offset);
    return refuse(ENOMEM, "the device has no number left for an SRQ");
  }
  ++static_cast<ProtectionDomain*>(wanted->pd)->users;
  ++call.driver.objects(ObjectKind::srq);
  call.context.shared_receive_queues.push_back(queue.get());
  return queue.release();
}

int shared_receive_queue_number(ibv_srq* srq, std::uint32_t* number) {
  const QueueRecord* record = static_cast<SharedReceiveQueue*>(srq)->record;
  if (record == nullptr) return refuse(EOPNOTSUPP, "only an XRC SRQ has a number");
  *number = record->number;
  return 0;
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  ibv_srq_init_attr_ex extended{wanted->srq_context, wanted->attr, IBV_SRQ_INIT_ATTR_PD,
                                IBV_SRQT_BASIC, pd};
  ibv_srq* queue = create_shared_receive_queue(pd->context, &extended);
  wanted->attr = extended.attr;
  return queue;
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  const Call call(srq->context);
  if (call.error != 0) return call.error;
  const ReceiveQueue& queue = static_cast<SharedReceiveQueue*>(srq)->queue;
  if ((mask & ~IBV_SRQ_LIMIT) != 0)
    return refuse(EINVAL, "ibv_modify_srq: an SRQ cannot be resized");
  if (mask == 0) return 0;
  if (attributes->srq_limit > queue.depth) {
    return refuse(EINVAL, "ibv_modify_srq: the limit exceeds the SRQ's size");
  }
  const ProcessLock lock(*call.driver.process);
  queue.ring->limit = attributes->srq_limit;
  return 0;
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* result) {
  const Call call(srq->context);
  if (call.error != 0) return call.error;
  const ReceiveQueue& queue = static_cast<SharedReceiveQueue*>(srq)->queue;
  const ProcessLock lock(*call.driver.process);
  *result = {queue.depth, queue.max_entries, queue.ring->limit};
  return 0;
}

int ibv_destroy_srq(ibv_srq* srq) {
  Call call(srq->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* queue = static_cast<SharedReceiveQueue*>(srq);
  if (queue->users != 0) return refuse(EBUSY, "ibv_destroy_srq: %u QPs still use it", queue->users);
  if (queue->record != nullptr) withdraw_xrc_queue(*queue);
  std::erase(call.context.shared_receive_queues, queue);
  settle_events(call, queue, queue->unacknowledged_events);
  free_shared_memory(call.driver, queue->queue.ring.offset);
  --static_cast<ProtectionDomain*>(srq->pd)->users;
  call.driver.objects(ObjectKind::srq) -= 1;
  delete queue;
  return 0;
}
