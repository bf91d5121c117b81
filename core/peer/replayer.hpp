#pragma once

#include "core/lane/rail_set.hpp"
#include "core/peer/peer_table.hpp"

namespace weft::peer {

/// Runs every peer's Replay over the ud lane, and answers for the other direction.
class Replayer {
 public:
  Replayer(lane::UdLane& ud, PeerTable& peers, RailReport& report)
      : ud_(ud), peers_(peers), report_(report) {}

  /// The peer's outbound connection is gone. `cause` is empty unless that needs a message.
  void on_connection_lost(Peer& peer, std::uint32_t serial, std::string_view cause);
  /// A write of the connection may still be on its way, and could overwrite a later one.
  void on_writes_lost(Peer& peer, std::uint32_t serial);
  /// For the signals about counts and severing. Before a resume_request or a sever, end the
  /// connection that it names.
  void on_signal(Peer& peer, const lane::Signal& signal);
  void abandon(Peer& peer);

  bool has_work() const { return !replaying_.empty(); }
  /// True if it sent anything.
  bool progress();
  /// These ask for counts: the peers whose frames hold buffers, or whose connections have long been
  /// idle.
  void ask_for_buffers();
  void ask_idle_peers(Time now);

 private:
  void resume(Peer& peer, const lane::Signal& signal);
  void refuse(Peer& peer);

  lane::UdLane& ud_;
  PeerTable& peers_;
  RailReport& report_;
  std::vector<Peer*> replaying_;
};

}  // namespace weft::peer
