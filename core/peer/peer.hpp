#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/lane/send_queue.hpp"
#include "core/lane/shm_link.hpp"
#include "core/lane/ud_lane.hpp"
#include "core/peer/path_search.hpp"
#include "core/peer/replay.hpp"

// What an endpoint keeps for a peer once it is used. Each part says which class writes it.
namespace weft::peer {

struct Connection;

/// PeerTable's: where the peer's next frame goes.
enum class Outlet : std::uint8_t { none, shm, connection, ud, self };

/// FirstContact's.
struct Reach {
  bool started = false;
  bool is_remote = false;  ///< Its frames go through an HCA.
  bool may_use_ud = false;
  std::optional<Lane> connection_lane;  ///< What it can be promoted to.
  lane::ShmLink* shm = nullptr;
  lane::UdFlow* flow = nullptr;
};

/// ConnectionTable's.
struct Connections {
  lane::ConnectedLink* link = nullptr;  ///< Of `outbound`.
  Connection* outbound = nullptr;
  Connection* inbound = nullptr;  ///< The same as `outbound` for RC.
  std::vector<Connection*> stripes;
  lane::FrameNumber received;  ///< From earlier connections.
  std::uint32_t ended = 0;     ///< How many have carried this side's RDMA, and are gone.
  std::uint32_t stripes_opened = 0;
};

/// ConnectionTable's: when the peer gets a connection.
struct Promotion {
  std::uint32_t datagrams_left = 0;  ///< Until it counts as busy.
  bool is_queued = false;
  bool stripes_planned = false;
  std::uint8_t rests = 0;
  Time not_before;
  Time awaited_until;  ///< Large transfers count on a connection that is yet to be made.
  Time rests_until;    ///< Until then its requests are refused too, as its last connection stalled.
};

/// Replayer's.
struct Recovery {
  Replay replay;
  std::string cause;  ///< What broke the connection, until the user has been told.
  /// Connections that broke with RDMA writes under way, and that the peer has yet to end too.
  std::uint32_t unsevered = 0;
};

/// PathManager's. A peer has none until its first ports are in doubt, or others are wanted.
struct Paths {
  std::vector<lane::PortEntry> ports;
  std::optional<std::uint32_t> version = {};  ///< Empty while `ports` come from the peer's address.
  PathSearch search = {};
  bool is_timed = false;
  Time next_exploration = {};
};

/// Liveness's.
struct Silence {
  bool awaited = false;  ///< An operation depends on the peer. Any layer sets it.
  Duration length{};
};

/// PeerTable's.
struct Fate {
  Status status = Status::ok;
  bool explained = false;
  bool left_in_order = false;
  std::string text;
};

struct Peer {
  Peer() = default;
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  bool failed() const { return fate.status != Status::ok; }
  Path path() const { return paths ? paths->search.path() : Path{}; }

  Outlet outlet = Outlet::none;
  Reach reach;
  Connections connections;
  PeerId id = any_peer;
  Traffic sent;       ///< The protocols count here.
  Traffic accounted;  ///< PeerTable's: the part of `sent` that the totals already hold.
  Duration waited{};  ///< For it. A monitor samples that.
  Recovery recovery;
  Promotion promotion;
  std::unique_ptr<Paths> paths;
  Silence silence;
  Fate fate;
  lane::EndpointAddress address;
};

inline Peer& peer_of(void* link_owner) { return *static_cast<Peer*>(link_owner); }

}  // namespace weft::peer
