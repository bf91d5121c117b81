#pragma once

#include <list>
#include <unordered_map>

#include "core/peer/connection.hpp"
#include "core/peer/replayer.hpp"

namespace weft::peer {

/// Owns an endpoint's connections, keeps them within MAX_CONNECTIONS, and queues the peers that
/// want one.
class ConnectionTable {
 public:
  ConnectionTable(lane::RailSet& rails, PeerTable& peers, Replayer& replayer,
                  const Settings& settings, Statistics& statistics)
      : rails_(rails),
        peers_(peers),
        replayer_(replayer),
        settings_(settings),
        statistics_(statistics) {}
  ~ConnectionTable();

  std::list<Connection>& all() { return connections_; }
  std::list<Trunk>& trunks() { return trunks_; }

  /// Its rail must listen.
  Connection& create(Peer& peer, const Connection::Plan& plan, Time now);
  /// Status::again while room is being made, and Status::in_use at the limit.
  Result<Trunk*> create_trunk(lane::Rail& rail, lane::ConnectionKind kind, Time now);
  Trunk* find_trunk(std::uint64_t xrc_key) const;
  void share_trunk(Trunk& trunk, std::uint64_t xrc_key);
  void stop_sharing(Trunk& trunk) { trunk_by_key_.erase(std::exchange(trunk.xrc_key, 0)); }
  static void join(Connection& connection, Trunk& trunk);
  /// Call when a peer starts to let go of the trunk's XRC receive QP.
  void retire_if_unheld(Trunk& trunk);

  /// Ends a connection at once, and with it any that share its queue pair, if that may still use
  /// memory for it. What they have not delivered is replayed. `cause` is for a message.
  void drop(Connection& connection, std::string_view cause = {});
  /// The same for all that `condition` holds of.
  void drop_if(const std::function<bool(const Connection&)>& condition);
  void drop_all_on(Trunk& trunk, std::string_view cause);
  /// Starts to end it in order.
  void close(Connection& connection);
  /// Has the connection's LaneSwitch run at the next tick.
  void schedule(Connection& connection) {
    if (!connection.switching.is_linked()) switching_.push_back(connection);
  }
  List<Connection, &Connection::switching>& switching() { return switching_; }

  /// Connects in the background when there is room. Harmless if that is under way or impossible.
  void want(Peer& peer);
  /// A connection could not be made.
  void postpone(Peer& peer, const Error& why, Time now);
  /// Keeps the peer on ud for `first`, and twice as long each time.
  static void rest(Peer& peer, Duration first, Time now);
  std::vector<Peer*>& wanting() { return wanting_; }

  /// Notes which connections were used, and marks peers that a change waits for.
  void housekeep(Time now);

 private:
  void remove(Connection& connection, std::string_view cause);
  bool make_room(Time now);

  lane::RailSet& rails_;
  PeerTable& peers_;
  Replayer& replayer_;
  const Settings& settings_;
  Statistics& statistics_;
  std::list<Trunk> trunks_;
  std::unordered_map<std::uint64_t, Trunk*> trunk_by_key_;
  std::list<Connection> connections_;
  List<Connection, &Connection::switching> switching_;
  std::vector<Peer*> wanting_;
};

/// How long a peer waits to connect when the obstacle will soon pass.
inline constexpr Duration connect_retry = std::chrono::milliseconds(10);

}  // namespace weft::peer
