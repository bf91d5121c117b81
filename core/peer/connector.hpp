#pragma once

#include "core/peer/handshake.hpp"
#include "core/peer/stall_monitor.hpp"

namespace weft::peer {

/// Decides when connections are made and ended, and moves traffic onto them and off again.
class Connector {
 public:
  struct Parts {
    lane::RailSet& rails;
    lane::UdLane& ud;
    PeerTable& peers;
    PathManager& paths;
    Replayer& replayer;
    const lane::EndpointAddress& self;
    const Settings& settings;
    Statistics& statistics;
  };

  explicit Connector(const Parts& parts);
  Result<> listen() { return handshake_.listen(parts_.self); }

  /// These connect in the background. Harmless if that is under way or impossible.
  void want(Peer& peer) { table_.want(peer); }
  void want_stripes(Peer& peer);
  /// Ends the connections of a peer that has failed. The HCA stops using memory for it.
  void abandon(Peer& peer);
  /// Ends the connections on which the peer can start RDMA, or only the one with this serial.
  void sever(Peer& peer, std::optional<std::uint32_t> serial = {});

  void on_management(Peer& peer, ByteView message, Time now) {
    handshake_.on_message(peer, message, now);
  }
  void on_signal(Peer& peer, const lane::Signal& signal, Time now);
  void on_broken(const lane::Events::Breakage& breakage, Time now);
  void on_rail_lost(const lane::Rail& rail);
  void on_paths_found(const PathManager::Outcome& outcome);

  bool has_work() { return !table_.switching().empty() || !table_.wanting().empty(); }
  void tick(Time now);
  Time deadline(Time now);
  void housekeep(Time now) { table_.housekeep(now); }

  /// Starts closing all connections, and accepts no more.
  void close_all();
  bool all_closed() { return table_.all().empty(); }

 private:
  bool try_connect(Peer& peer, Time now);
  void advance(Connection& connection);

  Parts parts_;
  LaneChannel cm_;
  ConnectionTable table_;
  Handshake handshake_;
  StallMonitor stalls_;
  bool closing_ = false;
};

}  // namespace weft::peer
