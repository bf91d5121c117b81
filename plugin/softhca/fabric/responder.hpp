// What a responding HCA does, done by whoever causes it on the owner's behalf.
#pragma once

#include "plugin/softhca/fabric/fabric.hpp"
#include "plugin/softhca/fabric/remote_memory.hpp"

namespace weft::soft {

/// Holds a process's lock, having finished whatever a killed holder left undone.
class ProcessLock {
 public:
  explicit ProcessLock(Process& process);
  ProcessLock(const ProcessLock&) = delete;
  ~ProcessLock() { process_.mutex.unlock(); }

 private:
  Process& process_;
};

/// A message that consumes a receive.
struct Arrival {
  const Segments* payload;  ///< Null if the data went elsewhere, as that of an RDMA write does.
  std::uint32_t length;     ///< Including the skipped bytes.
  std::uint32_t queue_pair;
  std::uint32_t source_queue_pair;
  std::uint32_t immediate;
  std::uint16_t source_lid;
  std::uint8_t service_level;
  std::uint8_t flags;
  std::uint8_t skipped;
  bool solicited;
};

enum class Delivery : std::uint8_t { done, no_receive, too_long, bad_buffer, target_gone };

// These need the owner's lock.
bool has_receive(ReceiveRing& ring);
Delivery deliver(Process& owner, const QueueRecord& target, const Arrival& arrival);
void flush_receives(Process& owner, const QueueRecord& record);
void raise_event(Process& owner, const AsyncEvent& event);
void break_completion_ring(Process& owner, std::uint32_t device, Shared<CompletionRing> ring);

/// Fires the ring's notification if it is armed for this completion, and says whether it did.
bool fire_notification(CompletionRing& ring, bool solicited);

/// Puts a QP in the error state, flushes its receives and tells its owners of `cause`.
/// The caller holds neither the fabric's lock nor a process's.
void fail_queue_pair(QueueRecord& record, std::uint32_t number,
                     std::optional<ibv_event_type> cause = {});

}  // namespace weft::soft
