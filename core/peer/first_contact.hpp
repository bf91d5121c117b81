#pragma once

#include "core/lane/self_lane.hpp"
#include "core/lane/shm_lane.hpp"
#include "core/peer/network.hpp"

namespace weft::peer {

/// The lanes that an endpoint has.
struct Lanes {
  std::unique_ptr<lane::ShmLane> shm;
  std::unique_ptr<Network> network;
  lane::SelfLane self;
  lane::Introduction introduction;
  std::string why_no_network;
};

/// Chooses the lanes for a peer, when it is first used or first makes contact.
class FirstContact {
 public:
  FirstContact(Lanes& lanes, PeerTable& peers, const Settings& settings)
      : lanes_(lanes), peers_(peers), settings_(settings) {}

  /// Harmless if the peer has been started.
  void start(Peer& peer);
  lane::UdFlow* on_datagram_from(const lane::EndpointAddress& address);
  void handle_shm_events();
  /// Known from the two addresses, and so before any contact.
  bool is_neighbour(const Peer& peer) const;

 private:
  void start_remote(Peer& peer, std::string_view shm_problem);
  std::string why_unreachable(const lane::EndpointAddress& theirs) const;
  bool both_offer(const lane::EndpointAddress& theirs, Lane lane) const {
    return lanes_.introduction.address.offers(lane) && theirs.offers(lane);
  }

  Lanes& lanes_;
  PeerTable& peers_;
  const Settings& settings_;
};

}  // namespace weft::peer
