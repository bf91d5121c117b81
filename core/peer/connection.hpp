#pragma once

#include "core/lane/rail.hpp"
#include "core/peer/lane_switch.hpp"
#include "core/peer/peer.hpp"
#include "core/peer/stall_watch.hpp"
#include "weft/cm.hpp"

namespace weft::peer {

/// A queue pair that sends, and the connections on it: one for RC, a node's worth for XRC.
struct Trunk {
  lane::Rail* rail = nullptr;
  lane::SendQueue* queue = nullptr;
  std::uint64_t xrc_key = 0;  ///< Equal for the peers that may share it; 0 once no more may join.
  verbs::QpNumber target{};   ///< The XRC receive QP, once a first peer has made it.
  std::vector<Connection*> connections;
  StallWatch watch;
};

struct Connection {
  struct Plan {
    lane::ConnectionKind kind;
    LaneSwitch::Directions directions;
    Path path;
  };

  Connection(Peer& with, lane::Rail& on, const Plan& plan)
      : peer(with), rail(on), kind(plan.kind), path(plan.path), traffic(plan.directions) {}

  bool is_stripe() const { return kind == lane::ConnectionKind::stripe; }

  Peer& peer;
  lane::Rail& rail;
  lane::ConnectionKind kind;
  Path path;
  LaneSwitch traffic;  ///< A stripe carries no frames, and uses it only for its state.
  lane::ConnectedLink link;
  Trunk* trunk = nullptr;
  verbs::QueuePair target;  ///< Our share of an XRC receive QP.
  cm::Id id;
  bool requesting = false;  ///< Our request has no answer yet.
  bool disconnecting = false;
  Hook switching;  ///< Linked while `traffic` may have something to do.
  Time created;
  Time idle_since;
  // As of the last housekeeping.
  std::uint64_t last_request = 0;
  lane::FrameNumber last_received;
  bool lent = false;  ///< The peer may have read through it since.

  bool was_used() const {
    return lent || link.request.wr_id != last_request || link.received != last_received;
  }
};

}  // namespace weft::peer
