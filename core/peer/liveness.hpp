#pragma once

#include "core/peer/first_contact.hpp"

namespace weft::peer {

/// Tells a peer that has ended from one that is slow or cut off.
///
/// A broken connection proves nothing. A peer that is awaited fails after PEER_TIMEOUT of silence
/// on every path, or at once on proof that its process has ended. That proof comes from this
/// node's kernel, or from another peer on its node, which is asked while it is silent.
class Liveness {
 public:
  Liveness(Lanes& lanes, FirstContact& first_contact, PeerTable& peers, const Settings& settings)
      : lanes_(lanes),
        first_contact_(first_contact),
        peers_(peers),
        patience_(settings.peer_timeout),
        idle_timeout_(settings.idle_timeout) {}

  /// How often check should be called.
  Duration period() const;
  void check(Time now);
  void on_signal(Peer& peer, const lane::Signal& signal);
  void limit_patience(Duration most) { patience_ = std::min(patience_, most); }

 private:
  void check(Peer& peer, Duration elapsed);
  void investigate(Peer& peer);
  void on_ended(Peer& peer);
  void time_out(Peer& peer);

  Lanes& lanes_;
  FirstContact& first_contact_;
  PeerTable& peers_;
  Duration patience_;
  Duration idle_timeout_;
  Time last_check_;
  std::size_t next_witness_ = 0;
};

}  // namespace weft::peer
