#pragma once

#include <deque>
#include <map>
#include <memory>

#include "core/cm/carrier.hpp"
#include "core/verbs/datagram_port.hpp"

namespace weft::cm {

/// Carries the MADs of a stand-alone channel over a UD QP of its own.
class DatagramCarrier final : public Carrier {
 public:
  static Result<std::unique_ptr<DatagramCarrier>> open(const verbs::Port& port, Duration patience);

  Result<Remote> reach(const Address& peer) override;
  Address address_of(PeerKey peer) const override { return peers_.at(peer).address; }
  std::uint64_t dropped() const { return dropped_; }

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

  DatagramCarrier(const verbs::Port& port, Duration patience);
  void send(PeerKey peer, const Mad& mad);
  bool try_send(PeerKey peer, const Mad& mad);
  bool take(const verbs::Datagram& datagram, Time now);
  void forget_idle_peers(Time now);

  std::map<PeerKey, Peer> peers_;
  std::unique_ptr<verbs::DatagramPort> datagrams_;
  std::deque<std::pair<PeerKey, Mad>> unsent_;
  Time next_sweep_ = {};
  bool more_waiting_ = false;
  std::uint64_t dropped_ = 0;
};

}  // namespace weft::cm
