#pragma once

#include "core/cm/carrier.hpp"
#include "core/peer/peer_table.hpp"
#include "weft/cm.hpp"

namespace weft::peer {

/// The CM's ports that an endpoint listens on.
enum class Service : std::uint16_t { rc = 1, xrc = 2, first_stripe = 3 };

inline Service stripe_service(std::size_t place) {
  return static_cast<Service>(verbs::raw(Service::first_stripe) + place);
}

/// The CM channel of an endpoint's connections. Its messages travel on the ud lane, and the
/// endpoint's progress drives it, so it costs no verbs object, descriptor or wake-up.
class LaneChannel : public cm::Channel {
 public:
  LaneChannel(const verbs::Port& port, lane::UdLane& ud, PeerTable& peers,
              const lane::EndpointAddress& self, const Settings& settings);

  /// False if the bytes are no valid CM message. Poll for events after this and after tick.
  bool receive(const Peer& from, ByteView message, Time now) {
    return engine_.receive(from.address.endpoint, message, now);
  }
  void tick(Time now) { engine_.tick(now); }
  Time next_deadline() const { return engine_.next_deadline(); }
  void forget(const Peer& peer) { engine_.forget(peer.address.endpoint); }

  Result<cm::Id> listen(Service service);
  /// An id that is resolving the peer's listener.
  Result<cm::Id> resolve(const Peer& peer, Service service, void* context);
  static Service service_of(const cm::Id& request) { return Service{request.local_address().port}; }
  /// The peer whose request made this id.
  Peer& requester(const cm::Id& request) const {
    return *peers_.find(request.remote_address().cookie);
  }

 private:
  LaneChannel(const std::shared_ptr<cm::Carrier>& carrier, PeerTable& peers);

  cm::InBandEngine& engine_;
  PeerTable& peers_;
};

}  // namespace weft::peer
