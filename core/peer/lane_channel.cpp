#include "core/peer/lane_channel.hpp"

#include <algorithm>

#include "core/cm/channel.hpp"

namespace weft::peer {
namespace {

constexpr Duration first_retry = std::chrono::milliseconds(20);

cm::IdOptions id_options(Service service, cm::QpType xrc_type, void* context) {
  return {.space = cm::PortSpace::ib,
          .type = service == Service::xrc ? xrc_type : cm::QpType::rc,
          .context = context,
          .exclusive = service != Service::xrc};
}

cm::Address cm_address(const lane::EndpointAddress& address, std::uint16_t port) {
  return {.host = {address.gid}, .port = port, .lid = address.lid, .cookie = address.endpoint};
}

class UdLaneCarrier final : public cm::Carrier {
 public:
  UdLaneCarrier(const verbs::Port& port, lane::UdLane& ud, PeerTable& peers, cm::PeerKey self,
                Duration peer_timeout)
      : Carrier({.self = self,
                 .port = port,
                 .send =
                     [&ud, &peers](cm::PeerKey key, const cm::Mad& mad) {
                       const Peer* peer = peers.find(key);
                       if (!peer->failed()) ud.send_management(*peer->reach.flow, mad);
                     },
                 // The watch on silent peers finds the dead. A live one must outlast bad luck here.
                 .patience = std::max<Duration>(peer_timeout, std::chrono::minutes(5)),
                 .first_retry = first_retry,
                 .longest_retry = std::clamp<Duration>(peer_timeout / 16, first_retry,
                                                       std::chrono::seconds(2))}),
        peers_(peers) {}

  Result<cm::Remote> reach(const cm::Address& peer) override {
    const int mtu_log2 = peers_.find(peer.cookie)->address.mtu_log2;
    return cm::Remote{peer.cookie, peer.host, peer.lid, static_cast<ibv_mtu>(mtu_log2 - 7)};
  }
  cm::Address address_of(cm::PeerKey peer) const override {
    return cm_address(peers_.find(peer)->address, 0);
  }

 private:
  PeerTable& peers_;
};

}  // namespace

LaneChannel::LaneChannel(const verbs::Port& port, lane::UdLane& ud, PeerTable& peers,
                         const lane::EndpointAddress& self, const Settings& settings)
    : LaneChannel(
          std::make_shared<UdLaneCarrier>(port, ud, peers, self.endpoint, settings.peer_timeout),
          peers) {}

LaneChannel::LaneChannel(const std::shared_ptr<cm::Carrier>& carrier, PeerTable& peers)
    : Channel(cm::ChannelState::host(carrier)), engine_(carrier->engine()), peers_(peers) {}

Result<cm::Id> LaneChannel::listen(Service service) {
  auto id = create_id(id_options(service, cm::QpType::xrc_receive, nullptr));
  if (!id) return id;
  Result<> done = id->bind({.port = verbs::raw(service)});
  if (done) done = id->listen(UINT32_MAX);
  if (!done) return fail(done);
  return id;
}

Result<cm::Id> LaneChannel::resolve(const Peer& peer, Service service, void* context) {
  auto id = create_id(id_options(service, cm::QpType::xrc_send, context));
  if (!id) return id;
  const Result<> started = id->resolve(cm_address(peer.address, verbs::raw(service)));
  if (!started) return fail(started);
  return id;
}

}  // namespace weft::peer
