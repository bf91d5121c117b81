#pragma once

#include <deque>
#include <map>
#include <memory>

#include "core/cm/in_band_engine.hpp"
#include "core/verbs/datagram_port.hpp"
#include "weft/cm_address.hpp"

namespace weft::cm {

/// Carries the MADs of a stand-alone channel over a UD QP of its own. The cookie in its address
/// is also its peer key.
class InBandCarrier {
 public:
  static Result<std::unique_ptr<InBandCarrier>> open(const verbs::Port& port, Duration patience);

  InBandEngine& engine() { return engine_; }
  const verbs::Port& port() const { return datagrams_->port(); }
  /// With port 0.
  const Address& address() const { return address_; }
  std::uint64_t dropped() const { return dropped_; }

  /// Makes sure that MADs can be sent to `peer`.
  Result<> reach(const Address& peer);
  /// Of a peer that the engine knows.
  const Address& address_of(PeerKey peer) const { return peers_.at(peer).address; }

  /// Feeds the engine what has arrived and the time. With `arm`, the next arrival makes
  /// `descriptor` readable.
  void progress(bool arm);
  int descriptor() const { return datagrams_->descriptor(); }
  Time next_deadline() const;
  /// Whether closing now would leave a peer uninformed.
  bool is_busy() {
    return engine_.is_disconnecting() || !unsent_.empty() || !datagrams_->is_idle();
  }

 private:
  struct Peer {
    Address address;
    verbs::AddressHandle handle;
  };

  InBandCarrier(const verbs::Port& port, Duration patience);
  void send(PeerKey peer, const Mad& mad);
  bool try_send(PeerKey peer, const Mad& mad);
  bool take(const verbs::Datagram& datagram, Time now);
  void forget_idle_peers(Time now);

  Address address_;
  InBandEngine engine_;
  std::map<PeerKey, Peer> peers_;
  std::unique_ptr<verbs::DatagramPort> datagrams_;
  std::deque<std::pair<PeerKey, Mad>> unsent_;
  Time next_sweep_ = {};
  bool more_waiting_ = false;
  std::uint64_t dropped_ = 0;
};

}  // namespace weft::cm
