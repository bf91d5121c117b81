#pragma once

#include <string>

#include "core/lane/credits.hpp"
#include "core/lane/lane.hpp"
#include "core/lane/rdma_queue.hpp"
#include "core/lane/replay_log.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::lane {

class ConnectedLane;

enum class ConnectionKind : std::uint8_t {
  rc,
  xrc,
  stripe,  ///< An RC connection on a further rail, which carries only RDMA.
};

/// The sending half of an RC queue pair, or an XRC sending queue pair, which the links to all of
/// a node's endpoints share.
///
/// Positions count the work requests posted. Only one in signal_interval asks for a completion,
/// which then stands for those before it. A request's id holds its position above the queue's
/// label, so one addition gives the next id, and a completion finds its queue even if that is gone.
struct SendQueue {
  static constexpr std::uint32_t depth = 64;
  static constexpr std::uint32_t signal_interval = 32;

  std::uint64_t last_request = 0;  ///< The id of the last work request.
  /// How many more may be posted with no further check. The last of them is signalled.
  std::uint32_t run_left = signal_interval;
  std::uint32_t inline_limit = 0;
  verbs::QueuePair queue_pair;
  std::uint32_t signalled = 0;
  std::uint32_t completed = 0;
  RdmaQueue rdma;
  /// A byte that the last flushed write went to, and its link.
  RdmaRequest flush;
  ConnectedLink* flush_link = nullptr;
  ConnectionKind kind = ConnectionKind::rc;
  bool broken = false;
  bool flushed = false;  ///< The queue pair is known to be in the error state.
  bool has_reached_last_wqe = false;
  bool drained = false;   ///< Set by the layer above when the peer can have nothing under way.
  void* owner = nullptr;  ///< For the layer above.

  std::uint32_t posted() const { return last_request >> 32; }
  std::uint32_t label() const { return static_cast<std::uint32_t>(last_request); }
  std::uint64_t next_request() { return last_request += std::uint64_t{1} << 32; }
};

/// One peer's share of a connection: its way into a send queue, and its name in arrivals.
struct ConnectedLink : Link {
  ConnectedLane* lane = nullptr;
  SendQueue* queue = nullptr;
  ReplayLog* log = nullptr;
  FrameNumber received;  ///< Goes on from the peer's earlier connections.
  ibv_sge segment{};
  ibv_send_wr request{};  ///< Built once, for unsignalled inline sends.
  std::uint32_t label = 0;
  std::uint32_t serial = 0;             ///< What both sides call the connection in signals.
  std::uint32_t rdma_requests = 0;      ///< In flight.
  std::uint32_t rdma_writes = 0;        ///< Among those.
  std::uint32_t uncounted_buffers = 0;  ///< Sent since the peer was last asked for its count.
  std::uint32_t window = Credits::first_window;  ///< What the peer allows this side.
  Credits::Account account;                      ///< What this side allows the peer.
  bool wants_count = false;                      ///< The next frame asks.
};

}  // namespace weft::lane
