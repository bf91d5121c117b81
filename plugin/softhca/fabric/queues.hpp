// The queues and memory regions of a process, as other processes see them in shared memory.
// Fields are grouped in cache lines by who writes them.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft::soft {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::uint32_t max_scatter_entries = 16;
inline constexpr std::uint32_t max_regions = 1U << 17;
inline constexpr std::uint32_t psn_mask = 0xFFFFFF;

/// Where this process has mapped the fabric.
[[gnu::visibility("hidden")]] inline std::byte* fabric_base = nullptr;

/// A pointer into the fabric that means the same in every process.
template <typename T>
struct Shared {
  std::uint64_t offset;

  T* get() const { return reinterpret_cast<T*>(fabric_base + offset); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  T& operator[](std::size_t index) const { return get()[index]; }
  explicit operator bool() const { return offset != 0; }
};

struct Region {
  std::atomic<std::uint32_t> key;  ///< The slot and a generation; zero while the slot is free.
  std::uint32_t protection_domain;
  std::uint32_t access;
  std::uint64_t iova;
  std::uint64_t address;
  std::uint64_t length;
};

/// A posted receive, followed in memory by its scatter entries.
struct ReceiveRequest {
  std::uint64_t id;
  std::uint64_t entry_count;

  ibv_sge* entries() { return reinterpret_cast<ibv_sge*>(this + 1); }
};

/// All that a sender needs to know of a posted receive, unless it writes into the buffer itself.
struct ReceiveTicket {
  std::uint32_t slot : 31;
  std::uint32_t bad_key : 1;
  std::uint32_t capacity;
};

struct ReceiveRing {
  void* owner_queue;  ///< Meaningful in the owning process only.
  Shared<ReceiveTicket> tickets;
  Shared<std::byte> requests;
  std::uint32_t mask;
  std::uint32_t request_size;
  std::uint32_t protection_domain;
  std::atomic<std::uint32_t> limit;

  alignas(cache_line) std::atomic<std::uint32_t> posted;

  alignas(cache_line) std::uint32_t taken;
  std::uint32_t known_posted;

  ReceiveRequest& request(std::uint32_t slot) const {
    return *reinterpret_cast<ReceiveRequest*>(&requests[std::size_t{slot} * request_size]);
  }
};

/// Where the data of a message waits until its completion is polled.
enum class Placement : std::uint8_t { in_place, in_entry, staged };

struct alignas(cache_line) ReceiveCompletion {
  std::atomic<std::uint32_t> sequence;  ///< The entry's position plus one, written last.
  std::uint32_t slot;
  void* owner_queue;  ///< Null once the owner has discarded the entry.
  std::uint32_t queue_pair;
  std::uint32_t source_queue_pair;
  std::uint32_t length;
  std::uint32_t immediate;
  std::uint32_t staged_end;
  std::uint16_t source_lid;
  std::uint8_t status;
  std::uint8_t opcode;
  std::uint8_t flags;
  std::uint8_t service_level;
  std::uint8_t pkey_index;
  std::uint8_t skipped;  ///< Bytes left untouched at the buffer's start, for an absent GRH.
  Placement placement;
  std::byte data[83];
};
static_assert(sizeof(ReceiveCompletion) == 2 * cache_line);

enum class Notification : std::uint32_t { off, any, solicited, fired };

/// The receive completions of a CQ. Send completions never leave the process that owns it.
struct CompletionRing {
  static constexpr std::uint32_t staging_size = 256 * 1024;
  static constexpr std::uint32_t largest_staged = 16 * 1024;

  Shared<ReceiveCompletion> entries;
  Shared<std::byte> staging;
  std::uint32_t mask;
  std::uint32_t capacity;
  std::atomic<bool> broken;
  std::atomic<Notification> notification;

  alignas(cache_line) std::uint32_t produced;
  std::uint32_t staged;
  std::uint32_t known_consumed;
  std::uint32_t known_unstaged;

  alignas(cache_line) std::atomic<std::uint32_t> consumed;
  std::atomic<std::uint32_t> unstaged;

  static std::uint32_t staged_size(std::uint32_t length) {
    return (length + cache_line - 1) & ~(cache_line - 1);
  }
  /// The staging area has slack at its end, so that no message wraps.
  std::byte* staged_at(std::uint32_t position) const { return &staging[position % staging_size]; }
};

/// What a number on a device can stand for. XRC SRQs are addressed by number as QPs are.
enum class QueueKind : std::uint8_t { unused, ud, rc, uc, xrc_send, xrc_recv, xrc_srq };
inline constexpr std::size_t queue_kind_count = 7;

constexpr std::size_t index_of(QueueKind kind) { return static_cast<std::size_t>(kind); }

struct alignas(cache_line) QueueRecord {
  std::atomic<std::uint32_t> number;  ///< Zero while the queue cannot be reached.
  std::atomic<ibv_qp_state> state;
  QueueKind kind;
  std::uint8_t generation;
  bool shares_receives;
  bool roce_v2;
  std::uint8_t pkey_index;
  std::uint8_t rnr_timer;
  std::uint8_t responder_resources;
  std::uint16_t pkey;
  std::uint16_t device;
  std::uint16_t port;
  std::uint16_t peer_port;
  std::uint32_t owner;  ///< For an XRC receive QP, which has no one owner, its creator.
  std::uint32_t peer_number;
  std::uint32_t qkey;
  std::uint32_t access;
  std::uint32_t path_mtu;
  std::uint32_t protection_domain;
  std::uint64_t xrc_domain;
  Shared<ReceiveRing> receives;
  Shared<CompletionRing> receive_completions;
  Shared<CompletionRing> send_completions;

  alignas(cache_line) std::uint32_t expected_psn;
  bool established;

  bool can_receive() const {
    const ibv_qp_state current = state.load(std::memory_order_acquire);
    return current == IBV_QPS_RTR || current == IBV_QPS_RTS || current == IBV_QPS_SQE;
  }
};

}  // namespace weft::soft
