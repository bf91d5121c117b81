#include "core/peer/first_contact.hpp"

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

using lane::EndpointAddress;

std::string offered_lanes(const EndpointAddress& address) {
  std::string list;
  for (const Lane lane : all_lanes) {
    if (address.offers(lane)) list += fmt::format("{}{}", list.empty() ? "" : ",", to_string(lane));
  }
  return list;
}

}  // namespace

bool FirstContact::is_neighbour(const Peer& peer) const {
  const EndpointAddress& own = lanes_.introduction.address;
  return peer.address.node == own.node && peer.address.endpoint != own.endpoint &&
         both_offer(peer.address, Lane::shm);
}

void FirstContact::start(Peer& peer) {
  if (std::exchange(peer.reach.started, true) || peer.failed()) return;
  if (peer.address.endpoint == lanes_.introduction.address.endpoint) {
    lanes_.self.link().owner = &peer;
    return peers_.set_outlet(peer, Outlet::self);
  }
  if (!is_neighbour(peer)) return start_remote(peer, {});
  peer.reach.shm = &lanes_.shm->attach(peer.address);
  peer.reach.shm->owner = &peer;
}

lane::UdFlow* FirstContact::on_datagram_from(const EndpointAddress& address) {
  Peer& peer = peers_.get(address);
  lanes_.network->open_flow(peer);
  if (peer.failed()) {
    lanes_.network->abandon(peer);
  } else if (!std::exchange(peer.reach.started, true)) {
    start_remote(peer, {});
  }
  return peer.reach.flow;
}

std::string FirstContact::why_unreachable(const EndpointAddress& theirs) const {
  const EndpointAddress& own = lanes_.introduction.address;
  if (!lanes_.network) {
    return "it needs an RDMA port, and this process has none: " + lanes_.why_no_network;
  }
  if (lanes_.network->rails().all_gone()) return lanes_.network->rails().why_all_gone();
  if (!theirs.has_port()) {
    return "it has no RDMA port; check its FI_WEFT_LANES, and run `weft doctor` on its node";
  }
  if (theirs.is_roce() != own.is_roce()) {
    return "one side is on InfiniBand and the other on RoCE; choose ports of one fabric with "
           "FI_WEFT_DEVICE";
  }
  if (((theirs.pkey ^ own.pkey) & 0x7fff) != 0) {
    return fmt::format(
        "it is in partition {:#06x} and this process in {:#06x}; set FI_WEFT_PKEY "
        "to one that both have",
        theirs.pkey, own.pkey);
  }
  for (const Lane lane : {Lane::ud, Lane::rc, Lane::xrc}) {
    if (both_offer(theirs, lane)) return {};
  }
  return fmt::format("it has the lanes {} and this process {}; give both the same FI_WEFT_LANES",
                     offered_lanes(theirs), offered_lanes(own));
}

void FirstContact::start_remote(Peer& peer, std::string_view shm_problem) {
  if (const std::string problem = why_unreachable(peer.address); !problem.empty()) {
    return peers_.fail(peer, Status::unreachable,
                       shm_problem.empty() ? problem : fmt::format("{}; {}", shm_problem, problem));
  }
  if (!shm_problem.empty()) {
    fall_back("shm_attach",
              fmt::format("a peer on this node is reached through the HCA: {}", shm_problem));
  }
  lanes_.network->open_flow(peer);
  peer.reach.is_remote = true;
  peer.reach.may_use_ud = both_offer(peer.address, Lane::ud);
  for (const Lane lane : {Lane::rc, Lane::xrc}) {
    if (both_offer(peer.address, lane)) peer.reach.connection_lane = lane;
  }
  peer.promotion.datagrams_left = std::max(settings_.connect_after, 1U);
  peers_.choose_outlet(peer);
}

void FirstContact::handle_shm_events() {
  lane::ShmLane& shm = *lanes_.shm;
  for (const lane::ShmEvent& event : std::exchange(shm.events(), {})) {
    Peer& peer = peers_.get(event.link->address);
    event.link->owner = &peer;
    const bool is_undecided =
        !peer.failed() && peer.outlet == Outlet::none && !peer.reach.is_remote;
    peer.reach.started = true;
    if (event.link->state == lane::ShmLink::State::ended && !is_undecided) continue;
    peer.reach.shm = event.link;
    switch (event.kind) {
      case lane::ShmEvent::Kind::attached:
        if (is_undecided) peers_.set_outlet(peer, Outlet::shm);
        break;
      case lane::ShmEvent::Kind::unattachable:
        shm.end(*event.link);
        if (is_undecided) start_remote(peer, "shared memory cannot be used: " + event.reason);
        break;
      case lane::ShmEvent::Kind::gone:
        peers_.fail(peer, Status::peer_failed, event.reason);
        break;
      case lane::ShmEvent::Kind::broken:
        peers_.fail(peer, Status::protocol_error, event.reason);
        peers_.explain(peer);
        break;
    }
    if (peer.failed()) shm.end(*event.link);
  }
}

}  // namespace weft::peer
