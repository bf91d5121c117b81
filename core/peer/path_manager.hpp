#pragma once

#include "core/lane/rail_set.hpp"
#include "core/peer/peer_table.hpp"

namespace weft::peer {

/// Keeps each peer's datagrams on the best path that works, by running its PathSearch.
///
/// A peer starts on the path between the two first ports, and costs nothing here until a port of
/// either side changes, the peer falls silent, or a large transfer could use more rails.
class PathManager {
 public:
  /// A search has ended.
  struct Outcome {
    Peer* peer;
    Path before;
  };

  PathManager(lane::RailSet& rails, lane::UdLane& ud, PeerTable& peers)
      : rails_(rails), ud_(ud), peers_(peers) {}

  /// Gives a new flow its path.
  void start(Peer& peer);
  void abandon(Peer& peer) { std::erase(timed_, &peer); }

  void on_own_ports_changed(Time now);
  void on_probe(Peer& peer, std::uint8_t rail, const lane::PathProbe& probe, Time now);
  void on_silence(Peer& peer, Time now);
  /// The paths for further stripes. If more might be found, it starts to look for them.
  std::vector<Path> stripes_for(Peer& peer, Path main, bool is_lower, Time now);

  std::vector<Outcome> tick(Time now);
  Time deadline() const { return deadline_; }

  /// Whether this side's port is up, and the peer's is known.
  bool is_open(const Peer& peer, Path path) const;
  /// Whether a new connection on the peer's path would be wasted.
  bool is_in_doubt(const Peer& peer) const;
  lane::PortEntry port_of(const Peer& peer, std::size_t index) const;

 private:
  std::vector<lane::PortEntry> ports_in(const lane::EndpointAddress& address) const;
  Paths& paths_of(Peer& peer);
  void search(Peer& peer, Time now);
  void schedule(Peer& peer);
  void learn(Peer& peer, const lane::PortTable& table, Time now);
  void send_probe(Peer& peer, Path path, const lane::PortEntry& to, std::uint32_t round,
                  bool is_answer);
  void follow(Peer& peer);
  void explain_move(Peer& peer, Path before);

  lane::RailSet& rails_;
  lane::UdLane& ud_;
  PeerTable& peers_;
  std::vector<Peer*> timed_;
  Time deadline_ = never;
};

}  // namespace weft::peer
