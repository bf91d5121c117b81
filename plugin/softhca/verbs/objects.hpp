// The verbs objects. Each extends the structure that the program holds a pointer to, and all are
// guarded by their driver's mutex.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "plugin/softhca/fabric/registry.hpp"
#include "plugin/softhca/fabric/responder.hpp"
#include "plugin/softhca/verbs/event_queue.hpp"

namespace weft::soft {

inline constexpr std::uint32_t max_queue_depth = 1U << 15;
inline constexpr std::uint32_t max_message_size = 1U << 30;
inline constexpr std::uint32_t max_outstanding_reads = 16;
inline constexpr std::uint32_t grh_size = sizeof(ibv_grh);

struct Driver;
struct CompletionQueue;
struct QueuePair;
struct SharedReceiveQueue;

struct DeviceHandle : ibv_device {
  /// Vendors' libraries look here for their own data, to tell whether a device is theirs.
  std::array<std::byte, 512> provider_data;
  std::uint32_t index;
};

struct Context : verbs_context {
  Driver* driver;
  std::uint32_t device_index;
  EventQueue<ibv_async_event> events;
  std::unordered_multimap<std::uint32_t, QueuePair*> queue_pairs;
  std::vector<CompletionQueue*> completion_queues;
  std::vector<SharedReceiveQueue*> shared_receive_queues;

  Device& device() const { return fabric().devices[device_index]; }
  /// Null if the device has no such port.
  Port* port(std::uint32_t number) const {
    if (number == 0 || number > device().port_count) return nullptr;
    return &fabric().ports[device().first_port + number - 1];
  }
};

inline Context& context_of(ibv_context* context) {
  auto* start = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
  return *static_cast<Context*>(reinterpret_cast<verbs_context*>(start));
}

struct ProtectionDomain : ibv_pd {
  std::uint32_t users;
};

struct MemoryRegion : ibv_mr {
  std::uint64_t pinned_bytes;
};

struct AddressHandle : ibv_ah {
  std::shared_ptr<const Path> path;
};

struct XrcDomain : ibv_xrcd {
  Claim* claim;
  Descriptor file;  ///< Keeps the inode's number from being reused.
  std::uint32_t users;
};

struct CompletionChannel : ibv_comp_channel {
  EventQueue<CompletionQueue*> events;
};

struct SendCompletion {
  std::uint64_t id;
  QueuePair* queue_pair;
  std::uint32_t sequence;  ///< Polling the completion frees the send queue up to here.
  std::uint32_t length;
  ibv_wc_status status;
  ibv_wc_opcode opcode;
};

struct CompletionQueue : ibv_cq {
  Shared<CompletionRing> ring;
  std::deque<SendCompletion> sends;
  std::atomic<bool> has_sends;
  std::uint32_t users;
  std::uint32_t unacknowledged_events;
};

/// The owner's side of a receive queue, shared or not.
struct ReceiveQueue {
  Shared<ReceiveRing> ring;
  std::uint32_t depth;
  std::uint32_t max_entries;
  std::vector<std::uint32_t> free_slots;
};

struct SharedReceiveQueue : ibv_srq {
  ReceiveQueue queue;
  std::uint32_t users;
  std::uint32_t unacknowledged_events;
  // For XRC only.
  QueueRecord* record;
  XrcDomain* domain;
  CompletionQueue* completions;
};

/// A send request that could not be carried out when it was posted.
struct WaitingRequest {
  ibv_send_wr request;
  std::uint32_t sequence;
  Nanoseconds due;
  Nanoseconds completes_at;  ///< If not 0, a read that is carried out before its time is up.
  bool is_done;
  std::vector<ibv_sge> entries;
  std::vector<std::byte> inline_data;
  std::weak_ptr<const Path> path;
};

struct QueuePair : ibv_qp {
  QueueRecord* record;
  ibv_qp_attr attributes;
  bool signals_all;
  Path path;
  std::uint32_t next_psn;
  std::uint32_t posted_sends;
  std::uint32_t retired_sends;
  std::uint32_t timeouts;  ///< Of the request at the head of the queue, as are the RNR NAKs.
  std::uint32_t rnr_naks;
  std::deque<WaitingRequest> waiting;
  ReceiveQueue receives;
  std::vector<Claim*> attachments;
  std::uint32_t unacknowledged_events;
  // For an XRC receive QP only.
  XrcDomain* domain;
  Claim* handle_claim;
};

}  // namespace weft::soft
