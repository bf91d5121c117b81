#pragma once

#include "core/cm/carrier.hpp"
#include "core/lane/hca.hpp"
#include "core/peer/roster.hpp"
#include "weft/cm.hpp"

namespace weft::peer {

/// The CM channel of an endpoint's connected lanes. Its messages share the ud lane's queue pair,
/// and the endpoint's progress drives it, so it costs no verbs object, descriptor or wake-up.
class LaneChannel : public cm::Channel {
 public:
  LaneChannel(lane::Hca& hca, Roster& roster, const lane::EndpointAddress& self,
              const Settings& settings);

  /// False if the bytes are no valid CM message. Poll for events after this and after tick.
  bool receive(const Peer& from, ByteView message, Time now) {
    return engine_.receive(from.address.endpoint, message, now);
  }
  void tick(Time now) { engine_.tick(now); }
  Time next_deadline() const { return engine_.next_deadline(); }

  /// An id that listens for a lane's connections.
  Result<cm::Id> listen(Lane lane);
  /// An id that is resolving the peer's listener for a lane.
  Result<cm::Id> resolve(const Peer& peer, Lane lane, void* context);
  /// The peer whose request made this id.
  Peer& requester(const cm::Id& request) const {
    return *roster_.find(request.remote_address().cookie);
  }

 private:
  LaneChannel(const std::shared_ptr<cm::Carrier>& carrier, Roster& roster);

  cm::InBandEngine& engine_;
  Roster& roster_;
};

}  // namespace weft::peer
