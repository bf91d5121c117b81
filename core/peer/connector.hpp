#pragma once

#include <list>
#include <unordered_map>

#include "core/peer/lane_channel.hpp"
#include "core/peer/route.hpp"
#include "core/peer/stall_watch.hpp"

namespace weft::peer {

/// A queue pair that sends, and the connections on it: one for RC, a node's worth for XRC.
struct Trunk {
  lane::SendQueue* queue = nullptr;
  std::uint64_t xrc_domain = 0;
  verbs::QpNumber target{};  ///< The XRC receive QP, once a first peer has made it.
  std::vector<Connection*> connections;
  StallWatch watch;
};

struct Connection {
  Connection(Peer& with, Route::Directions directions) : peer(with), route(directions) {}

  Peer& peer;
  Route route;
  lane::ConnectedLink link;
  Trunk* trunk = nullptr;
  verbs::QueuePair target;  ///< Our share of an XRC receive QP.
  cm::Id id;
  std::uint32_t serial = 0;
  bool requesting = false;  ///< Our request has no answer yet.
  bool disconnecting = false;
  Hook unsettled;
  std::uint64_t last_request = 0;  ///< As of the last housekeeping.
  Time idle_since;
};

/// Decides which peers have a connection, and makes and ends connections through the CM.
class Connector {
 public:
  Connector(lane::Hca& hca, Roster& roster, const lane::EndpointAddress& self,
            const Settings& settings, Statistics& statistics);
  ~Connector();

  /// Starts to accept connections on the lanes that `self` offers.
  Result<> listen(const lane::EndpointAddress& self);

  /// Connects in the background when there is room. Harmless if that is under way or impossible.
  void want(Peer& peer);
  /// Ends the connections of a peer that has failed. The HCA stops using memory for it.
  void abandon(Peer& peer);

  void on_management(Peer& peer, ByteView message, Time now);
  void on_signal(Peer& peer, lane::Signal signal);
  void on_broken(lane::SendQueue& queue, const std::string& reason);

  bool busy() const { return !unsettled_.empty() || !wanting_.empty(); }
  void tick(Time now);
  Time deadline(Time now) const;
  /// Notes which connections were used, and marks peers that a change waits for.
  void housekeep(Time now);

  /// Starts closing all connections, and accepts no more.
  void close_all();
  bool all_closed() const { return connections_.empty(); }

 private:
  /// The private data of requests, replies and rejections.
  struct Terms {
    enum class Refusal : std::uint32_t { none, later, full, lossy };

    std::uint32_t serial = 0;
    std::uint32_t label = 0;
    verbs::QpNumber target{};
    std::uint32_t xrc_queue = 0;
    Refusal refusal = Refusal::none;
  };
  static_assert(sizeof(Terms) == 20);

  // connector.cpp: lifetimes and policy.
  Connection& create(Peer& peer, Route::Directions directions, Time now);
  Result<Trunk*> create_trunk(Lane lane, Time now);
  static void join(Connection& connection, Trunk& trunk);
  void drop(Connection& connection, Time now);
  void dissolve(Trunk& trunk, const std::string& reason, Time now);
  void retire_if_unheld(Trunk& trunk, Time now);
  bool make_room(Time now);
  void postpone(Peer& peer, const Error& why, Time now);
  void stir(Connection& connection);
  void advance(Connection& connection, Time now);
  void update_path(Peer& peer);

  // connector_handshake.cpp: one function for each CM event.
  bool try_connect(Peer& peer, Time now);
  void handle_events(Time now);
  void on_resolved(Connection& connection, Time now);
  void on_request(cm::Id id, const Terms& asked, Time now);
  static void refuse(cm::Id& request, Terms::Refusal refusal);
  Result<Terms> prepare_to_accept(Connection& connection, const Terms& asked, Time now);
  void on_response(Connection& connection, const Terms& terms, Time now);
  void on_established(Connection& connection);
  void on_rejected(Connection& connection, const Terms& terms, Time now);
  void on_disconnected(Connection& connection, Time now);

  // connector_stalls.cpp.
  bool is_watched(const Trunk& trunk) const;
  bool has_unconfirmed_work() const;
  void watch_for_stalls(Time now);
  void rest(Connection& connection, Time now);

  lane::Hca& hca_;
  lane::ConnectedLane& lane_;
  Roster& roster_;
  const Settings& settings_;
  Statistics& statistics_;
  LaneChannel cm_;
  std::vector<cm::Id> listeners_;
  std::list<Trunk> trunks_;
  std::unordered_map<std::uint64_t, Trunk*> trunk_by_domain_;
  std::list<Connection> connections_;
  List<Connection, &Connection::unsettled> unsettled_;
  std::vector<Peer*> wanting_;
  std::uint32_t last_serial_;
  Time next_stall_check_;
  bool closing_ = false;
};

}  // namespace weft::peer
