// Who holds what on the fabric, and taking it back from the dead.
// All but `find_queue` need the fabric's lock.
#pragma once

#include "plugin/softhca/fabric/fabric.hpp"

namespace weft::soft {

/// A record for the calling process, or null if the fabric is full. The calling thread must
/// never end: it stands for the process's life.
Process* enrol_process();

/// Frees what dead processes held and finishes the deliveries that they were killed in.
void reap_dead_processes();

/// A blank record that cannot be reached until `publish_queue`, or null if a limit is reached.
QueueRecord* reserve_queue(Process& owner, std::uint32_t device, QueueKind kind);
std::uint32_t publish_queue(QueueRecord& record);
/// Waits for a delivery under way, then frees the record.
void release_queue(QueueRecord& record);

/// The answer may go stale until the owner's lock is held.
inline QueueRecord* find_queue(std::uint32_t device, std::uint32_t number) {
  QueueRecord& record = fabric().devices[device].queues[number % queue_slots];
  return number != 0 && record.number.load(std::memory_order_acquire) == number ? &record : nullptr;
}

Claim* add_claim(const Claim& claim);
/// Dropping the last handle of an XRC receive QP destroys the QP.
void drop_claim(Claim& claim);
bool is_claimed(ClaimKind kind, std::uint32_t place, std::uint64_t number);

}  // namespace weft::soft
