// Opens the lanes, and chooses among them for each peer.
#include <unistd.h>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/peer/transport.hpp"
#include "core/topo/choice.hpp"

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

bool both_offer(const EndpointAddress& a, const EndpointAddress& b, Lane lane) {
  return a.offers(lane) && b.offers(lane);
}

}  // namespace

Transport::Transport(const Options& options)
    : roster_(options.addresses, options.factory, options.statistics),
      address_{.process = static_cast<std::uint32_t>(::getpid()),
               .cookie = random_id(),
               .node = node_identity(options.settings),
               .endpoint = random_id()},
      settings_(options.settings),
      statistics_(options.statistics),
      on_event_(options.on_event),
      patience_(options.settings.peer_timeout) {}

Result<> Transport::open() {
  statistics_.endpoints = {address_.endpoint};
  if (Result<> opened = open_hca(); !opened) {
    // A named device is a demand. A host with no device at all is no surprise to its user.
    if (!settings_.lanes.shm || !settings_.device.empty()) return opened;
    why_no_port_ = opened.error().message;
    if (opened.error().status != Status::not_found) {
      fall_back("no_port", "only peers on this node can be reached: " + why_no_port_);
    }
  }
  if (Result<> opened = open_shm(); !opened) {
    if (!hca_) return opened;
    fall_back("shm", "peers on this node are reached through the HCA: " + opened.error().message);
  }
  return {};
}

Result<> Transport::open_hca() {
  if (!settings_.lanes.ud && !settings_.lanes.rc && !settings_.lanes.xrc) {
    why_no_port_ = "FI_WEFT_LANES has only shm; add ud and rc";
    return {};
  }
  auto port = topo::choose_port(settings_);
  if (!port) return fail(port);
  auto hca = lane::Hca::open({std::move(*port), settings_, address_, statistics_, on_event_});
  if (!hca) return fail(hca);
  hca_ = std::move(*hca);
  polled_hca_ = hca_.get();
  ud_ = &hca_->ud();
  connected_ = &hca_->connected();
  finished_reads_ = &connected_->events().finished_reads;
  connector_ = std::make_unique<Connector>(*hca_, roster_, address_, settings_, statistics_);
  statistics_.port = hca_->port().name();
  return connector_->listen(address_);
}

Result<> Transport::open_shm() {
  if (!settings_.lanes.shm) return {};
  EndpointAddress offering = address_;
  offering.flags |= EndpointAddress::bit(Lane::shm);
  Result<> opened = verbs::move_into(shm_, lane::ShmLane::open(offering, settings_, statistics_));
  if (opened) address_ = offering;
  return opened;
}

void Transport::start(Peer& peer) {
  if (std::exchange(peer.started, true) || peer.failed()) return;
  if (peer.address.endpoint == address_.endpoint) {
    self_.owner = &peer;
    return roster_.set_path(peer, Path::self);
  }
  if (peer.address.node != address_.node || !both_offer(address_, peer.address, Lane::shm)) {
    return start_remote(peer, {});
  }
  peer.shm = &shm_->attach(peer.address);
  peer.shm->owner = &peer;
}

std::string Transport::why_unreachable(const Peer& peer) const {
  const EndpointAddress& theirs = peer.address;
  if (!hca_) return "it needs an RDMA port, and this process has none: " + why_no_port_;
  if (polled_hca_ == nullptr) return hca_->fatal_error();
  if (!theirs.has_port()) {
    return "it has no RDMA port; check its FI_WEFT_LANES, and run `weft doctor` on its node";
  }
  if (theirs.is_roce() != address_.is_roce()) {
    return "one side is on InfiniBand and the other on RoCE; choose ports of one fabric with "
           "FI_WEFT_DEVICE";
  }
  if (((theirs.pkey ^ address_.pkey) & 0x7fff) != 0) {
    return fmt::format(
        "it is in partition {:#06x} and this process in {:#06x}; set FI_WEFT_PKEY "
        "to one that both have",
        theirs.pkey, address_.pkey);
  }
  for (const Lane lane : {Lane::ud, Lane::rc, Lane::xrc}) {
    if (both_offer(address_, theirs, lane)) return {};
  }
  return fmt::format("it has the lanes {} and this process {}; give both the same FI_WEFT_LANES",
                     offered_lanes(theirs), offered_lanes(address_));
}

void Transport::start_remote(Peer& peer, std::string_view shm_problem) {
  if (const std::string problem = why_unreachable(peer); !problem.empty()) {
    return roster_.fail(
        peer, Status::unreachable,
        shm_problem.empty() ? problem : fmt::format("{}; {}", shm_problem, problem));
  }
  if (!shm_problem.empty()) {
    fall_back("shm_attach",
              fmt::format("a peer on this node is reached through the HCA: {}", shm_problem));
  }
  peer.flow = &ud_->flow_to(peer.address);
  peer.flow->owner = &peer;
  peer.may_use_ud = both_offer(address_, peer.address, Lane::ud);
  for (const Lane lane : {Lane::rc, Lane::xrc}) {
    if (both_offer(address_, peer.address, lane)) peer.connection_lane = lane;
  }
  peer.datagrams_until_busy = std::max(settings_.connect_after, 1U);
  if (peer.may_use_ud) roster_.set_path(peer, Path::ud);
}

}  // namespace weft::peer
