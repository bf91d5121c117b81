// What the fabric knows of a process. The record outlives the process, for its counters.
#pragma once

#include <array>

#include "plugin/softhca/fabric/queues.hpp"
#include "plugin/softhca/fabric/sync.hpp"

namespace weft::soft {

inline constexpr std::uint32_t max_ports = 1024;

/// A count with one writer at a time, which others may read.
class Counter {
 public:
  void operator+=(std::uint64_t amount) { value_.store(*this + amount, std::memory_order_relaxed); }
  void operator-=(std::uint64_t amount) { *this += -amount; }
  void operator++() { *this += 1; }
  operator std::uint64_t() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_;
};

/// A quantity and the most it has been.
struct Gauge {
  std::atomic<std::uint64_t> current;
  std::atomic<std::uint64_t> peak;

  void raise(std::uint64_t amount) {
    const std::uint64_t reached = current += amount;
    std::uint64_t known = peak;
    while (known < reached && !peak.compare_exchange_weak(known, reached)) continue;
  }
  void lower(std::uint64_t amount) { current -= amount; }
};

enum class ObjectKind : std::uint8_t { context, pd, mr, cq, channel, qp, srq, ah, xrcd };
inline constexpr std::size_t object_kind_count = 9;

struct ProcessCounters {
  std::array<Counter, queue_kind_count> sends;
  Counter multicast_sends, sent_bytes, rdma_reads, rdma_writes, atomics, signalled;
  Counter dropped, duplicated, reordered, undeliverable, no_receive, rnr_retries, errors, refusals;
  Counter ordered_regions;
  Counter post_send_calls, post_receive_calls, poll_calls, control_calls, registrations;
  std::array<Counter, object_kind_count> objects;
  std::array<Gauge, queue_kind_count> queues;
  Gauge registered_bytes;
  std::array<Counter, max_ports> port_sends;
};

struct AsyncEvent {
  ibv_event_type type;
  std::uint32_t device;
  std::uint64_t subject;  ///< A port or QP number, or the offset of a CQ's or SRQ's ring.
};

/// A request to the process to copy to or from its own memory, for those who may not.
struct Mailbox {
  std::atomic<std::uint32_t> requested;
  std::atomic<std::uint32_t> served;
  bool write;
  bool faulted;
  std::uint64_t address;
  std::uint64_t length;
  std::array<std::byte, 128 * 1024> data;
};

/// The last steps of a delivery, written down first so that another can finish them if the
/// sender is killed halfway.
struct Journal {
  std::atomic<bool> open;
  bool solicited;
  std::uint32_t taken;
  std::uint32_t produced;
  std::uint32_t staged;
  Shared<ReceiveRing> receives;
  Shared<CompletionRing> completions;
};

struct Process {
  static constexpr std::uint32_t event_capacity = 1U << 15;

  RobustMutex life;  ///< Held by a thread of the process until it exits, is killed or calls exec.
  std::uint32_t index;
  std::uint32_t node;
  std::int32_t rank;
  pid_t pid;
  std::uint64_t cookie;
  std::uint64_t cookie_address;
  Shared<Region> regions;
  Shared<Mailbox> mailbox;
  Shared<AsyncEvent> events;
  std::atomic<bool> exited;
  std::atomic<bool> reaped;

  /// Guards the taking side of the process's queues, and its memory while others use it.
  alignas(cache_line) RobustMutex mutex;
  Journal journal;

  alignas(cache_line) std::atomic<std::uint32_t> doorbell;
  std::atomic<std::uint32_t> events_raised;
  std::atomic<std::uint32_t> events_taken;

  alignas(cache_line) ProcessCounters counters;

  bool alive() const { return life.held(); }
};

}  // namespace weft::soft
