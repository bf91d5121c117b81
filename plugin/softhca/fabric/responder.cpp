#include "plugin/softhca/fabric/responder.hpp"

namespace weft::soft {
namespace {

/// Doing this twice is harmless.
void apply_journal(Process& owner) {
  Journal& journal = owner.journal;
  CompletionRing& ring = *journal.completions;
  journal.receives->taken = journal.taken;
  ring.produced = journal.produced;
  ring.staged = journal.staged;
  announce_release(&ring.produced);
  // A full barrier: either the owner's poll after arming sees the entry, or this sees the arming.
  ring.entries[(journal.produced - 1) & ring.mask].sequence = journal.produced;
  if (fire_notification(ring, journal.solicited)) increment_and_wake(owner.doorbell);
  journal.open.store(false, std::memory_order_release);
}

/// The entry to fill next, or null if the CQ is, or hereby becomes, unusable.
ReceiveCompletion* next_entry(Process& owner, const QueueRecord& target) {
  CompletionRing& ring = *target.receive_completions;
  if (ring.produced - ring.known_consumed >= ring.capacity) {
    ring.known_consumed = ring.consumed.load(std::memory_order_acquire);
    if (ring.produced - ring.known_consumed >= ring.capacity) {
      break_completion_ring(owner, target.device, target.receive_completions);
    }
  }
  announce_acquire(&ring.consumed);
  return ring.broken ? nullptr : &ring.entries[ring.produced & ring.mask];
}

bool can_stage(CompletionRing& ring, std::uint32_t length) {
  if (length > CompletionRing::largest_staged) return false;
  const std::uint32_t end = ring.staged + CompletionRing::staged_size(length);
  if (end - ring.known_unstaged <= CompletionRing::staging_size) return true;
  ring.known_unstaged = ring.unstaged.load(std::memory_order_acquire);
  announce_acquire(&ring.consumed);
  return end - ring.known_unstaged <= CompletionRing::staging_size;
}

Delivery write_in_place(Process& owner, const ReceiveRing& receives, std::uint32_t slot,
                        const Arrival& arrival) {
  ReceiveRequest& request = receives.request(slot);
  Segments buffer;
  if (resolve_entries(owner, receives.protection_domain, {request.entries(), request.entry_count},
                      IBV_ACCESS_LOCAL_WRITE, buffer) != nullptr) {
    return Delivery::bad_buffer;
  }
  const Segments& payload = *arrival.payload;
  const Transfer result =
      transfer(owner, Direction::write, payload, buffer.slice(arrival.skipped, payload.length()));
  if (result == Transfer::target_gone) return Delivery::target_gone;
  return result == Transfer::done ? Delivery::done : Delivery::bad_buffer;
}

/// Chooses where the payload goes and puts it there, unless that is the entry itself: the owner
/// polls the entry's cache line, so it is written in one go at the end.
Delivery place_payload(Process& owner, const QueueRecord& target, const Arrival& arrival,
                       Placement& placement) {
  const ReceiveRing& receives = *target.receives;
  const ReceiveTicket ticket = receives.tickets[receives.taken & receives.mask];
  if (arrival.length > ticket.capacity) return Delivery::too_long;
  if (ticket.bad_key != 0 && arrival.length != 0) return Delivery::bad_buffer;
  CompletionRing& ring = *target.receive_completions;
  const Segments& payload = *arrival.payload;
  if (payload.length() <= sizeof(ReceiveCompletion::data)) {
    placement = Placement::in_entry;
  } else if (can_stage(ring, payload.length())) {
    placement = Placement::staged;
    payload.gather(ring.staged_at(ring.staged));
  } else {
    return write_in_place(owner, receives, ticket.slot, arrival);
  }
  return Delivery::done;
}

void complete_receive(Process& owner, const QueueRecord& target, ReceiveCompletion& entry,
                      const Arrival& arrival, ibv_wc_status status, Placement placement) {
  const ReceiveRing& receives = *target.receives;
  const CompletionRing& ring = *target.receive_completions;
  Journal& journal = owner.journal;
  journal.solicited = arrival.solicited || status != IBV_WC_SUCCESS;
  journal.taken = receives.taken + 1;
  journal.produced = ring.produced + 1;
  journal.staged = ring.staged;
  if (placement == Placement::staged) {
    journal.staged += CompletionRing::staged_size(arrival.payload->length());
  }
  journal.receives = target.receives;
  journal.completions = target.receive_completions;

  const bool written = arrival.payload == nullptr && status == IBV_WC_SUCCESS;
  entry.slot = receives.tickets[receives.taken & receives.mask].slot;
  entry.owner_queue = receives.owner_queue;
  entry.queue_pair = arrival.queue_pair;
  entry.source_queue_pair = arrival.source_queue_pair;
  entry.length = arrival.length;
  entry.immediate = arrival.immediate;
  entry.staged_end = journal.staged;
  entry.source_lid = arrival.source_lid;
  entry.status = status;
  entry.opcode = written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  entry.flags = arrival.flags;
  entry.service_level = arrival.service_level;
  entry.pkey_index = target.pkey_index;
  entry.skipped = arrival.skipped;
  entry.placement = placement;
  if (placement == Placement::in_entry) arrival.payload->gather(entry.data);

  journal.open.store(true, std::memory_order_release);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  apply_journal(owner);
}

void check_limit(Process& owner, const QueueRecord& target) {
  ReceiveRing& ring = *target.receives;
  const std::uint32_t limit = ring.limit.load(std::memory_order_relaxed);
  if (ring.known_posted - ring.taken >= limit) return;
  ring.known_posted = ring.posted.load(std::memory_order_acquire);
  if (ring.known_posted - ring.taken >= limit) return;
  raise_event(owner, {IBV_EVENT_SRQ_LIMIT_REACHED, target.device, target.receives.offset});
  ring.limit = 0;
}

ibv_wc_status receive_status(Delivery delivery) {
  if (delivery == Delivery::too_long) return IBV_WC_LOC_LEN_ERR;
  return delivery == Delivery::bad_buffer ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS;
}

void fail_xrc_receiver(QueueRecord& record, std::uint32_t number,
                       std::optional<ibv_event_type> cause) {
  const FabricLock fabric_lock;
  if (record.number != number || record.state.exchange(IBV_QPS_ERR) == IBV_QPS_ERR) return;
  if (!cause) return;
  for (const Claim& claim : fabric().claims) {
    if (claim.kind != ClaimKind::xrc_handle) continue;
    if (claim.place != record.device || claim.number != number) continue;
    Process& holder = fabric().processes[claim.process];
    const ProcessLock lock(holder);
    raise_event(holder, {*cause, record.device, number});
  }
}

}  // namespace

ProcessLock::ProcessLock(Process& process) : process_(process) {
  if (process.mutex.lock() && process.journal.open) apply_journal(process);
}

bool has_receive(ReceiveRing& ring) {
  if (ring.known_posted == ring.taken) ring.known_posted = ring.posted;
  return ring.known_posted != ring.taken;
}

Delivery deliver(Process& owner, const QueueRecord& target, const Arrival& arrival) {
  if (!has_receive(*target.receives)) return Delivery::no_receive;
  ReceiveCompletion* entry = next_entry(owner, target);
  if (entry == nullptr) return Delivery::target_gone;
  Placement placement = Placement::in_place;
  const Delivery result = arrival.payload != nullptr
                              ? place_payload(owner, target, arrival, placement)
                              : Delivery::done;
  if (result == Delivery::target_gone) return result;
  complete_receive(owner, target, *entry, arrival, receive_status(result), placement);
  check_limit(owner, target);
  return result;
}

void flush_receives(Process& owner, const QueueRecord& record) {
  while (record.receives && !record.shares_receives && has_receive(*record.receives)) {
    ReceiveCompletion* entry = next_entry(owner, record);
    if (entry == nullptr) return;
    complete_receive(owner, record, *entry, {.queue_pair = record.number}, IBV_WC_WR_FLUSH_ERR,
                     Placement::in_place);
  }
}

void raise_event(Process& owner, const AsyncEvent& event) {
  if (!owner.alive() || owner.events_raised - owner.events_taken == Process::event_capacity) return;
  owner.events[owner.events_raised % Process::event_capacity] = event;
  ++owner.events_raised;
  increment_and_wake(owner.doorbell);
}

void break_completion_ring(Process& owner, std::uint32_t device, Shared<CompletionRing> ring) {
  if (!ring->broken.exchange(true)) raise_event(owner, {IBV_EVENT_CQ_ERR, device, ring.offset});
}

bool fire_notification(CompletionRing& ring, bool solicited) {
  Notification armed = ring.notification;
  while (armed == Notification::any || (armed == Notification::solicited && solicited)) {
    if (ring.notification.compare_exchange_weak(armed, Notification::fired)) return true;
  }
  return false;
}

void fail_queue_pair(QueueRecord& record, std::uint32_t number,
                     std::optional<ibv_event_type> cause) {
  if (record.kind == QueueKind::xrc_recv) return fail_xrc_receiver(record, number, cause);
  Process& owner = fabric().processes[record.owner];
  const ProcessLock lock(owner);
  if (record.number != number || record.state.exchange(IBV_QPS_ERR) == IBV_QPS_ERR) return;
  flush_receives(owner, record);
  if (cause) raise_event(owner, {*cause, record.device, number});
  if (record.shares_receives) {
    raise_event(owner, {IBV_EVENT_QP_LAST_WQE_REACHED, record.device, number});
  }
  // The owner flushes its own send queue.
  increment_and_wake(owner.doorbell);
}

}  // namespace weft::soft
