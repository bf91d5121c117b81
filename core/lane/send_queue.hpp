#pragma once

#include <string>

#include "core/base/ring.hpp"
#include "core/lane/buffer_pool.hpp"
#include "core/lane/frame.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::lane {

struct ConnectedLink;

/// The sending half of an RC queue pair, or an XRC sending queue pair, which the links to all of
/// a node's endpoints share. Positions count the work requests posted.
struct SendQueue {
  static constexpr std::uint32_t depth = 64;
  static constexpr std::uint32_t signal_interval = 32;
  static constexpr std::uint32_t longest_short_read = 8 << 20;

  /// A work request that holds a buffer, or is a read.
  struct Pending {
    std::uint32_t position = 0;
    std::uint32_t token = 0;
    Buffer* buffer = nullptr;
    ConnectedLink* reader = nullptr;
    std::uint32_t read_size = 0;
  };

  /// The id of the last work request: its position, and below that the queue's label.
  std::uint64_t last_request = 0;
  /// How many more may be posted unsignalled, with no further check.
  std::uint32_t quiet_room = signal_interval - 1;
  std::uint32_t inline_limit = 0;
  verbs::QueuePair queue_pair;
  std::uint32_t signalled = 0;
  std::uint32_t completed = 0;
  Ring<Pending> pending;
  bool broken = false;
  bool flushed = false;  ///< The queue pair is known to be in the error state.
  bool has_reached_last_wqe = false;
  void* owner = nullptr;  ///< For the layer above.

  std::uint32_t posted() const { return last_request >> 32; }
  std::uint32_t label() const { return static_cast<std::uint32_t>(last_request); }
  std::uint64_t next_request() { return last_request += std::uint64_t{1} << 32; }
  bool has_long_read() const {
    for (std::uint32_t i = 0; i < pending.size(); ++i) {
      if (pending[i].read_size > longest_short_read) return true;
    }
    return false;
  }
};

/// One peer's share of a connection: its way into a send queue, and its name in arrivals.
struct ConnectedLink : Link {
  SendQueue* queue = nullptr;
  ibv_sge segment{};
  ibv_send_wr request{};  ///< Built once, for unsignalled inline sends.
  std::uint32_t label = 0;
  std::uint32_t reads = 0;  ///< In flight.

  /// Whether the HCA has reported all of this link's work requests as done.
  bool confirmed() const {
    const auto position = static_cast<std::uint32_t>(request.wr_id >> 32);
    return request.wr_id == 0 ||
           position - queue->completed - 1 >= queue->posted() - queue->completed;
  }
};

struct Read {
  std::byte* into;
  std::uint32_t local_key;
  std::uint64_t from;
  std::uint32_t remote_key;
  std::uint64_t size;
  std::uint32_t token;  ///< Comes back when the read has finished.
};

}  // namespace weft::lane
