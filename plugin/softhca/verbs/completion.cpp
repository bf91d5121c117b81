// Completion queues and their channels.
#include <sched.h>

#include <bit>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

// A real device works while the program spins. Here the peer needs the core.
constexpr unsigned empty_polls_before_yield = 200;
[[gnu::tls_model("initial-exec")]] thread_local unsigned empty_polls = 0;

Shared<CompletionRing> create_completion_ring(const Driver& driver, std::uint32_t capacity) {
  const std::uint32_t slots = std::bit_ceil(capacity);
  const std::size_t entries_size = std::size_t{slots} * sizeof(ReceiveCompletion);
  const FabricLock lock;
  const Shared<CompletionRing> ring{allocate_block(
      *driver.process, sizeof(CompletionRing) + cache_line + entries_size +
                           CompletionRing::staging_size + CompletionRing::largest_staged)};
  if (!ring) return ring;
  // Each entry fills one aligned pair of cache lines, which processors fetch together.
  ring->entries = {ring.offset + std::bit_ceil(sizeof(CompletionRing))};
  ring->staging = {ring->entries.offset + entries_size};
  ring->mask = slots - 1;
  ring->capacity = capacity;
  return ring;
}

ReceiveCompletion* entry_at(const CompletionRing& ring, std::uint32_t position) {
  ReceiveCompletion& entry = ring.entries[position & ring.mask];
  return entry.sequence.load(std::memory_order_acquire) == position + 1 ? &entry : nullptr;
}

/// Sends and receives wait apart, so an overrun by their sum is found here.
void check_overrun(Driver& driver, CompletionQueue& queue) {
  const CompletionRing& ring = *queue.ring;
  const std::size_t sends = queue.sends.size();
  if (sends <= ring.capacity && entry_at(ring, ring.consumed + ring.capacity - sends) == nullptr) {
    return;
  }
  const ProcessLock lock(*driver.process);
  break_completion_ring(*driver.process, context_of(queue.context).device_index, queue.ring);
}

int take_sends(Driver& driver, CompletionQueue& queue, int count, ibv_wc* results) {
  if (queue.sends.empty()) return 0;
  check_overrun(driver, queue);
  int taken = 0;
  for (; taken < count && !queue.sends.empty(); queue.sends.pop_front()) {
    const SendCompletion& send = queue.sends.front();
    send.queue_pair->retired_sends = send.sequence;
    results[taken++] = {.wr_id = send.id,
                        .status = send.status,
                        .opcode = send.opcode,
                        .byte_len = send.length,
                        .qp_num = send.queue_pair->qp_num};
  }
  queue.has_sends.store(!queue.sends.empty(), std::memory_order_relaxed);
  return taken;
}

ibv_wc_status copy_to_buffer(const Driver& driver, const CompletionRing& ring,
                             const ReceiveCompletion& entry, const ReceiveRing& receives) {
  ReceiveRequest& request = receives.request(entry.slot);
  Segments buffer;
  if (const char* why = resolve_entries(*driver.process, receives.protection_domain,
                                        {request.entries(), request.entry_count},
                                        IBV_ACCESS_LOCAL_WRITE, buffer)) {
    explain("a receive on QP %#x fails: %s", entry.queue_pair, why);
    return IBV_WC_LOC_PROT_ERR;
  }
  const std::uint32_t length = entry.length - entry.skipped;
  const std::byte* data =
      entry.placement == Placement::in_entry
          ? entry.data
          : ring.staged_at(entry.staged_end - CompletionRing::staged_size(length));
  buffer.scatter(data, entry.skipped, length);
  return IBV_WC_SUCCESS;
}

ibv_wc finish_receive(const Driver& driver, const CompletionQueue& queue,
                      const ReceiveCompletion& entry) {
  auto& receives = *static_cast<ReceiveQueue*>(entry.owner_queue);
  auto status = static_cast<ibv_wc_status>(entry.status);
  if (entry.placement != Placement::in_place && entry.length != entry.skipped) {
    status = copy_to_buffer(driver, *queue.ring, entry, *receives.ring);
    if (status != IBV_WC_SUCCESS) {
      QueueRecord* record = find_queue(context_of(queue.context).device_index, entry.queue_pair);
      if (record != nullptr) fail_queue_pair(*record, entry.queue_pair);
    }
  }
  receives.free_slots.push_back(entry.slot);
  ibv_wc result{.wr_id = receives.ring->request(entry.slot).id, .status = status};
  result.qp_num = entry.queue_pair;
  // Only the id, the status and the QP of a failed completion mean anything.
  if (status != IBV_WC_SUCCESS) return result;
  result.opcode = static_cast<ibv_wc_opcode>(entry.opcode);
  result.byte_len = entry.length;
  result.imm_data = entry.immediate;
  result.src_qp = entry.source_queue_pair;
  result.wc_flags = entry.flags;
  result.pkey_index = entry.pkey_index;
  result.slid = entry.source_lid;
  result.sl = entry.service_level;
  return result;
}

int take_receives(const Driver& driver, CompletionQueue& queue, int count, ibv_wc* results) {
  CompletionRing& ring = *queue.ring;
  int taken = 0;
  for (std::uint32_t position = ring.consumed.load(std::memory_order_relaxed); taken < count;) {
    const ReceiveCompletion* entry = entry_at(ring, position);
    if (entry == nullptr) break;
    announce_acquire(&ring.produced);
    if (entry->owner_queue != nullptr) results[taken++] = finish_receive(driver, queue, *entry);
    announce_release(&ring.consumed);
    ring.unstaged.store(entry->staged_end, std::memory_order_release);
    ring.consumed.store(++position, std::memory_order_release);
  }
  return taken;
}

bool has_work(const Driver& driver, const CompletionQueue& queue) {
  const CompletionRing& ring = *queue.ring;
  if (entry_at(ring, ring.consumed.load(std::memory_order_relaxed)) != nullptr) return true;
  return queue.has_sends.load(std::memory_order_relaxed) || ring.broken || driver.inherited;
}

void run_work_if_due(Driver& driver) {
  const Nanoseconds due = driver.next_due.load(std::memory_order_relaxed);
  if (due == forever || driver.inherited || now() < due) return;
  const std::lock_guard lock(driver.mutex);
  driver.run_due_work();
  driver.schedule(driver.next_due);
}

void announce_event(CompletionQueue& queue) {
  if (queue.channel != nullptr) static_cast<CompletionChannel*>(queue.channel)->events.push(&queue);
}

}  // namespace

int poll_completions(ibv_cq* cq, int count, ibv_wc* results) {
  auto& queue = *static_cast<CompletionQueue*>(cq);
  Driver& driver = *context_of(cq->context).driver;
  ++driver.counters().poll_calls;
  run_work_if_due(driver);
  if (!has_work(driver, queue)) {
    if (++empty_polls % empty_polls_before_yield == 0) sched_yield();
    return 0;
  }
  empty_polls = 0;
  if (driver.inherited) return -EACCES;
  const std::lock_guard lock(driver.mutex);
  const int sends = take_sends(driver, queue, count, results);
  if (queue.ring->broken) return -EIO;
  return sends + take_receives(driver, queue, count - sends, results + sends);
}

int request_notification(ibv_cq* cq, int solicited_only) {
  const Call call(cq->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto& queue = *static_cast<CompletionQueue*>(cq);
  std::atomic<Notification>& notification = queue.ring->notification;
  const Notification wanted = solicited_only != 0 ? Notification::solicited : Notification::any;
  Notification previous = notification;
  while (previous != Notification::any && !notification.compare_exchange_weak(previous, wanted)) {
  }
  if (previous == Notification::fired) announce_event(queue);
  return 0;
}

void forward_notification(CompletionQueue& queue) {
  if (queue.ring->notification != Notification::fired) return;
  queue.ring->notification = Notification::off;
  announce_event(queue);
}

void complete_send(Driver& driver, const SendCompletion& completion) {
  auto& queue = *static_cast<CompletionQueue*>(completion.queue_pair->send_cq);
  if (queue.ring->broken) return;
  queue.sends.push_back(completion);
  queue.has_sends.store(true, std::memory_order_relaxed);
  check_overrun(driver, queue);
  if (fire_notification(*queue.ring, completion.status != IBV_WC_SUCCESS)) {
    forward_notification(queue);
  }
}

void discard_completions(CompletionQueue& queue, const ReceiveQueue* receives,
                         std::optional<std::uint32_t> queue_pair_number) {
  std::uint32_t position = queue.ring->consumed;
  while (ReceiveCompletion* entry = entry_at(*queue.ring, position++)) {
    if (entry->owner_queue != receives) continue;
    if (queue_pair_number && entry->queue_pair != *queue_pair_number) continue;
    static_cast<ReceiveQueue*>(entry->owner_queue)->free_slots.push_back(entry->slot);
    entry->owner_queue = nullptr;
  }
}

void discard_completions(QueuePair& queue_pair) {
  if (auto* queue = static_cast<CompletionQueue*>(queue_pair.send_cq)) {
    std::erase_if(queue->sends,
                  [&](const SendCompletion& send) { return send.queue_pair == &queue_pair; });
    queue->has_sends = !queue->sends.empty();
  }
  if (auto* queue = static_cast<CompletionQueue*>(queue_pair.recv_cq)) {
    auto* shared = static_cast<SharedReceiveQueue*>(queue_pair.srq);
    discard_completions(*queue, shared != nullptr ? &shared->queue : &queue_pair.receives,
                        queue_pair.qp_num);
  }
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_cq* ibv_create_cq(ibv_context* context, int capacity, void* user_context,
                      ibv_comp_channel* channel, int vector) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  if (capacity < 1 || capacity > static_cast<int>(family().completions) || vector != 0) {
    return refuse(EINVAL, "ibv_create_cq: %d entries on vector %d are not valid", capacity, vector);
  }
  if (channel != nullptr && channel->context != context) {
    return refuse(EINVAL, "ibv_create_cq: the channel belongs to another context");
  }
  const Shared<CompletionRing> ring = create_completion_ring(call.driver, capacity);
  if (!ring) return refuse(ENOMEM, "ibv_create_cq: the fabric's memory is used up");
  auto* queue = new CompletionQueue();
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = user_context;
  queue->cqe = capacity;
  queue->ring = ring;
  if (channel != nullptr) ++channel->refcnt;
  call.context.completion_queues.push_back(queue);
  ++call.driver.objects(ObjectKind::cq);
  return queue;
}

int ibv_destroy_cq(ibv_cq* cq) {
  Call call(cq->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* queue = static_cast<CompletionQueue*>(cq);
  if (queue->users != 0) return refuse(EBUSY, "ibv_destroy_cq: a QP or an SRQ still uses it");
  std::erase(call.context.completion_queues, queue);
  auto* channel = static_cast<CompletionChannel*>(cq->channel);
  if (channel != nullptr) channel->events.discard([&](ibv_cq* event) { return event == cq; });
  settle_events(call, queue, queue->unacknowledged_events);
  if (channel != nullptr) --channel->refcnt;
  free_shared_memory(call.driver, queue->ring.offset);
  call.driver.objects(ObjectKind::cq) -= 1;
  delete queue;
  return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  auto channel = std::make_unique<CompletionChannel>();
  channel->context = context;
  channel->fd = channel->events.descriptor();
  if (channel->fd < 0) return Failure{errno};
  ++call.driver.objects(ObjectKind::channel);
  return channel.release();
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const Call call(channel->context, Call::teardown);
  if (call.error != 0) return call.error;
  if (channel->refcnt != 0) return refuse(EBUSY, "ibv_destroy_comp_channel: a CQ still uses it");
  call.driver.objects(ObjectKind::channel) -= 1;
  delete static_cast<CompletionChannel*>(channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** user_context) {
  Call call(channel->context, Call::teardown);
  if (call.error != 0) return Failure{call.error}.minus_one();
  const auto queue = static_cast<CompletionChannel*>(channel)->events.pop(call.lock);
  if (!queue) return -1;
  ++(*queue)->unacknowledged_events;
  *cq = *queue;
  *user_context = (*queue)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  const Call call(cq->context, Call::teardown);
  static_cast<CompletionQueue*>(cq)->unacknowledged_events -= count;
}
