#include "core/peer/lane_channel.hpp"

#include <algorithm>

#include "core/cm/channel.hpp"

namespace weft::peer {
namespace {

constexpr Duration first_retry = std::chrono::milliseconds(20);

std::uint16_t port_of(Lane lane) { return lane == Lane::rc ? 1 : 2; }

cm::IdOptions id_options(Lane lane, cm::QpType xrc_type, void* context) {
  return {.space = cm::PortSpace::ib,
          .type = lane == Lane::rc ? cm::QpType::rc : xrc_type,
          .context = context,
          .exclusive = lane == Lane::rc};
}

cm::Address cm_address(const lane::EndpointAddress& address, std::uint16_t port) {
  return {.host = {address.gid}, .port = port, .lid = address.lid, .cookie = address.endpoint};
}

class UdLaneCarrier final : public cm::Carrier {
 public:
  UdLaneCarrier(lane::Hca& hca, Roster& roster, cm::PeerKey self, Duration peer_timeout)
      : Carrier({.self = self,
                 .port = hca.port(),
                 .send =
                     [&hca, &roster](cm::PeerKey key, const cm::Mad& mad) {
                       const Peer* peer = roster.find(key);
                       if (!peer->failed()) hca.ud().send_management(*peer->flow, mad);
                     },
                 // The watch on silent peers finds the dead. A live one must outlast bad luck here.
                 .patience = std::max<Duration>(peer_timeout, std::chrono::minutes(5)),
                 .first_retry = first_retry,
                 .longest_retry = std::clamp<Duration>(peer_timeout / 16, first_retry,
                                                       std::chrono::seconds(2))}),
        roster_(roster) {}

  Result<cm::Remote> reach(const cm::Address& peer) override {
    const int mtu_log2 = roster_.find(peer.cookie)->address.mtu_log2;
    return cm::Remote{peer.cookie, peer.host, peer.lid, static_cast<ibv_mtu>(mtu_log2 - 7)};
  }
  cm::Address address_of(cm::PeerKey peer) const override {
    return cm_address(roster_.find(peer)->address, 0);
  }

 private:
  Roster& roster_;
};

}  // namespace

LaneChannel::LaneChannel(lane::Hca& hca, Roster& roster, const lane::EndpointAddress& self,
                         const Settings& settings)
    : LaneChannel(
          std::make_shared<UdLaneCarrier>(hca, roster, self.endpoint, settings.peer_timeout),
          roster) {}

LaneChannel::LaneChannel(const std::shared_ptr<cm::Carrier>& carrier, Roster& roster)
    : Channel(cm::ChannelState::host(carrier)), engine_(carrier->engine()), roster_(roster) {}

Result<cm::Id> LaneChannel::listen(Lane lane) {
  auto id = create_id(id_options(lane, cm::QpType::xrc_receive, nullptr));
  if (!id) return id;
  Result<> done = id->bind({.port = port_of(lane)});
  if (done) done = id->listen(UINT32_MAX);
  if (!done) return fail(done);
  return id;
}

Result<cm::Id> LaneChannel::resolve(const Peer& peer, Lane lane, void* context) {
  auto id = create_id(id_options(lane, cm::QpType::xrc_send, context));
  if (!id) return id;
  const Result<> started = id->resolve(cm_address(peer.address, port_of(lane)));
  if (!started) return fail(started);
  return id;
}

}  // namespace weft::peer
