#include "plugin/softhca/fabric/registry.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "plugin/softhca/fabric/responder.hpp"

namespace weft::soft {
namespace {

// Every device counts from here, so that numbers collide between nodes as real ones do.
constexpr std::uint32_t first_slot = 0x40;

bool within_limits(const Process& owner, std::uint32_t node) {
  std::uint64_t held = 0;
  for (const Gauge& gauge : owner.counters.queues) held += gauge.current;
  const Faults& faults = fabric().faults;
  return held < faults.process_queue_pairs &&
         fabric().node_queue_pairs[node] < faults.node_queue_pairs;
}

QueueRecord* next_unused_record(Device& device) {
  for (std::uint32_t tried = 0; tried < queue_slots; ++tried) {
    // The last slot could make the number that stands for multicast.
    if (device.next_slot < first_slot || device.next_slot >= queue_slots - 1) {
      device.next_slot = first_slot;
    }
    QueueRecord& record = device.queues[device.next_slot++];
    device.used_slots = std::max(device.used_slots, device.next_slot);
    if (record.kind == QueueKind::unused) return &record;
  }
  return nullptr;
}

void reap(Process& dead) {
  for (Claim& claim : fabric().claims) {
    if (claim.kind != ClaimKind::none && claim.process == dead.index) drop_claim(claim);
  }
  for (Device& device : fabric().devices) {
    for (QueueRecord& record : device.records()) {
      if (record.kind == QueueKind::unused || record.owner != dead.index) continue;
      if (!is_claimed(ClaimKind::xrc_handle, record.device, record.number)) release_queue(record);
    }
  }
  fabric().registered_bytes.lower(dead.counters.registered_bytes.current.exchange(0));
  const ProcessLock lock(dead);
  free_blocks(dead);
  dead.reaped = true;
}

/// A killed sender may have left a delivery half done, or a wake-up unsent.
void nudge_survivors() {
  for (Process& process : fabric().processes) {
    if (!process.alive()) continue;
    if (!process.mutex.held()) const ProcessLock recovery(process);
    increment_and_wake(process.doorbell);
  }
}

}  // namespace

Process* enrol_process() {
  auto& processes = fabric().processes;
  if (processes.full()) return nullptr;
  Process& process = *processes.end();
  process.index = processes.count;
  process.pid = getpid();
  process.mutex.initialise();
  process.life.initialise();
  process.regions = {allocate_block(process, max_regions * sizeof(Region))};
  process.mailbox = {allocate_block(process, sizeof(Mailbox))};
  process.events = {allocate_block(process, Process::event_capacity * sizeof(AsyncEvent))};
  if (!process.regions || !process.mailbox || !process.events) return nullptr;
  process.life.lock();
  ++processes.count;
  return &process;
}

void reap_dead_processes() {
  bool any = false;
  for (Process& process : fabric().processes) {
    if (process.reaped || process.alive()) continue;
    reap(process);
    any = true;
  }
  if (any) nudge_survivors();
}

QueueRecord* reserve_queue(Process& owner, std::uint32_t device_index, QueueKind kind) {
  Device& device = fabric().devices[device_index];
  const bool is_queue_pair = kind != QueueKind::xrc_srq;
  if (is_queue_pair && !within_limits(owner, device.node)) return nullptr;
  QueueRecord* record = next_unused_record(device);
  if (record == nullptr) return nullptr;
  const std::uint8_t generation = record->generation;
  std::memset(static_cast<void*>(record), 0, sizeof *record);
  record->generation = generation;
  record->owner = owner.index;
  record->device = device_index;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  record->kind = kind;
  if (is_queue_pair) {
    ++fabric().node_queue_pairs[device.node];
    fabric().queues[index_of(kind)].raise(1);
    owner.counters.queues[index_of(kind)].raise(1);
  }
  return record;
}

std::uint32_t publish_queue(QueueRecord& record) {
  const std::uint32_t slot = &record - fabric().devices[record.device].queues.get();
  return record.number = record.generation++ * queue_slots + slot;
}

void release_queue(QueueRecord& record) {
  Process& owner = fabric().processes[record.owner];
  const ProcessLock lock(owner);
  record.number = 0;
  const QueueKind kind = std::exchange(record.kind, QueueKind::unused);
  if (kind == QueueKind::xrc_srq) return;
  --fabric().node_queue_pairs[fabric().devices[record.device].node];
  fabric().queues[index_of(kind)].lower(1);
  owner.counters.queues[index_of(kind)].lower(1);
}

Claim* add_claim(const Claim& claim) {
  auto& claims = fabric().claims;
  Claim* slot = std::find_if(claims.begin(), claims.end(),
                             [](const Claim& other) { return other.kind == ClaimKind::none; });
  if (slot == claims.end()) {
    if (claims.full()) return nullptr;
    ++claims.count;
  }
  ++fabric().claims_version;
  Claim pending = claim;
  pending.kind = ClaimKind::none;
  *slot = pending;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  slot->kind = claim.kind;
  return slot;
}

void drop_claim(Claim& claim) {
  ++fabric().claims_version;
  const ClaimKind kind = std::exchange(claim.kind, ClaimKind::none);
  if (kind != ClaimKind::xrc_handle || is_claimed(kind, claim.place, claim.number)) return;
  if (QueueRecord* record = find_queue(claim.place, claim.number)) release_queue(*record);
}

bool is_claimed(ClaimKind kind, std::uint32_t place, std::uint64_t number) {
  return std::any_of(fabric().claims.begin(), fabric().claims.end(), [&](const Claim& claim) {
    return claim.kind == kind && claim.place == place && claim.number == number;
  });
}

}  // namespace weft::soft
