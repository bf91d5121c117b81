#include "core/peer/transport.hpp"

#include <unistd.h>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"

namespace weft::peer {
namespace {

constexpr Duration closing_patience = std::chrono::seconds(30);
/// A goodbye only spares the peer a wait, and the peer may have gone itself.
constexpr Duration goodbye_patience = std::chrono::seconds(1);
/// Housekeeping visits every peer, so departures are gathered for this long.
constexpr Duration departure_delay = std::chrono::milliseconds(50);

}  // namespace

Transport::Transport(const Options& options)
    : peers_(options.addresses, options.factory, options.settings, options.statistics),
      settings_(options.settings),
      statistics_(options.statistics),
      on_event_(options.on_event),
      first_contact_(lanes_, peers_, settings_),
      liveness_(lanes_, first_contact_, peers_, settings_),
      single_copy_(lanes_.shm, settings_) {
  lanes_.introduction = {.address = {.process = static_cast<std::uint32_t>(::getpid()),
                                     .cookie = random_id(),
                                     .node = node_identity(settings_),
                                     .endpoint = random_id()},
                         .details = {.process_space = process_space()}};
}

Result<> Transport::open() {
  statistics_.endpoints = {address().endpoint};
  if (Result<> opened = open_network(); !opened) {
    // A named device is a demand. A host with no device at all is no surprise to its user.
    if (!settings_.lanes.shm || !settings_.device.empty()) return opened;
    lanes_.why_no_network = opened.error().message;
    if (opened.error().status != Status::not_found) {
      fall_back("no_port", "only peers on this node can be reached: " + lanes_.why_no_network);
    }
  }
  if (Result<> opened = open_shm(); !opened) {
    if (!lanes_.network) return opened;
    fall_back("shm", "peers on this node are reached through the HCA: " + opened.error().message);
  }
  return {};
}

Result<> Transport::open_network() {
  if (!settings_.lanes.ud && !settings_.lanes.rc && !settings_.lanes.xrc) {
    lanes_.why_no_network = "FI_WEFT_LANES has only shm; add ud and rc";
    return {};
  }
  return verbs::move_into(
      lanes_.network,
      Network::open({settings_, lanes_.introduction, peers_, statistics_,
                     std::bind_front(&FirstContact::on_datagram_from, &first_contact_), on_event_,
                     std::bind_front(&Liveness::on_signal, &liveness_)}));
}

Result<> Transport::open_shm() {
  if (!settings_.lanes.shm) return {};
  lane::EndpointAddress offering = address();
  offering.flags |= lane::EndpointAddress::bit(Lane::shm);
  Result<> opened =
      verbs::move_into(lanes_.shm, lane::ShmLane::open(offering, settings_, statistics_));
  if (opened) lanes_.introduction.address = offering;
  return opened;
}

// Calls `use(lane, link)` for a peer that has an outlet.
template <typename Use>
auto Transport::on_lane_of(Peer& peer, Use use) {
  if (peer.outlet == Outlet::shm) return use(*lanes_.shm, *peer.reach.shm);
  if (peer.outlet == Outlet::connection) {
    return use(*peer.connections.link->lane, *peer.connections.link);
  }
  if (peer.outlet == Outlet::ud) return use(lanes_.network->ud(), *peer.reach.flow);
  return use(lanes_.self, lanes_.self.link());
}

lane::Frame Transport::reserve(Peer& peer, lane::FrameRequest request) {
  if (peer.outlet == Outlet::none) [[unlikely]] {
    first_contact_.start(peer);
    if (peer.reach.is_remote && !peer.reach.may_use_ud) lanes_.network->connector().want(peer);
    if (peer.outlet == Outlet::none) return {};
  }
  return on_lane_of(peer, [&](auto& lane, auto& link) { return lane.reserve(link, request); });
}

void Transport::commit(Peer& peer, std::size_t size) {
  on_lane_of(peer, [&](auto& lane, auto& link) { lane.commit(link, size); });
  if (peer.outlet == Outlet::ud && --peer.promotion.datagrams_left == 0) {
    lanes_.network->connector().want(peer);
  }
}

bool Transport::has_work() {
  return lanes_.self.pending() || !peers_.newly_failed().empty() ||
         (lanes_.network && lanes_.network->has_work());
}

bool Transport::progress(lane::FrameSink& visit) {
  bool worked = lanes_.self.pending();
  if (worked) lanes_.self.poll(visit);
  if (lanes_.shm && lanes_.shm->has_flagged()) lanes_.shm->poll_flagged(visit);
  if (!lanes_.network) return worked;
  worked |= lanes_.network->progress(visit, std::exchange(has_ticked_, false));
  busiest_rail_ = lanes_.network->busiest_rail();
  return worked;
}

void Transport::tick(Time now) {
  const bool readable = readable_.load(std::memory_order_relaxed) && readable_.exchange(false);
  has_ticked_ = true;
  if (lanes_.shm) {
    if (readable || lanes_.shm->attaching()) lanes_.shm->serve_socket();
    lanes_.shm->tick(now);
    if (!lanes_.shm->events().empty()) first_contact_.handle_shm_events();
  }
  if (!lanes_.network) return;
  busiest_rail_ = nullptr;  // It may close, and the next progress finds it again.
  if (readable) lanes_.network->drain_descriptors();
  lanes_.network->tick(now);
}

void Transport::housekeep(Time now, const std::function<bool(Peer&)>& is_unused) {
  next_housekeeping_ = now + liveness_.period();
  if (lanes_.shm) {
    lanes_.shm->housekeep(now);
    first_contact_.handle_shm_events();
  }
  if (lanes_.network) lanes_.network->housekeep(now);
  peers_.free_departed([&](Peer& peer) {
    const Reach& reach = peer.reach;
    if (!is_unused(peer) || (reach.shm != nullptr && !lanes_.shm->forget(*reach.shm))) return false;
    if (reach.flow != nullptr) lanes_.network->ud().forget(*reach.flow);
    return true;
  });
  liveness_.check(now);
}

void Transport::housekeep_soon() {
  next_housekeeping_ = std::min(next_housekeeping_, Clock::now() + departure_delay);
}

Peer* Transport::take_failed() {
  std::vector<Peer*>& failed = peers_.newly_failed();
  if (failed.empty()) return nullptr;
  Peer& peer = *failed.back();
  failed.pop_back();
  if (peer.reach.shm != nullptr) lanes_.shm->end(*peer.reach.shm);
  if (lanes_.network) lanes_.network->abandon(peer);
  if (peers_.id_of(peer) == any_peer) housekeep_soon();
  return &peer;
}

void Transport::on_removed(PeerId id, std::uint64_t endpoint) {
  peers_.on_removed(id, endpoint);
  housekeep_soon();
}

std::vector<int> Transport::descriptors() const {
  std::vector<int> descriptors;
  if (lanes_.network) descriptors = lanes_.network->descriptors();
  if (lanes_.shm) descriptors.push_back(lanes_.shm->descriptor());
  return descriptors;
}

Time Transport::prepare_sleep(Time now) {
  Time deadline = peers_.all().empty() ? never : next_housekeeping_;
  if (lanes_.shm) deadline = std::min(deadline, lanes_.shm->prepare_sleep(now));
  if (lanes_.network) deadline = std::min(deadline, lanes_.network->prepare_sleep(now));
  const bool has_events =
      (lanes_.shm && !lanes_.shm->events().empty()) || !peers_.newly_failed().empty();
  return has_events ? now : deadline;
}

void Transport::wake() {
  if (lanes_.shm) lanes_.shm->wake();
}

void Transport::wake_peer(Peer& peer) {
  if (peer.outlet == Outlet::shm) lanes_.shm->ring_doorbell(*peer.reach.shm);
  if (peer.reach.is_remote && !peer.failed()) lanes_.network->ud().wake(*peer.reach.flow);
}

void Transport::begin_close() {
  liveness_.limit_patience(closing_patience);
  next_housekeeping_ = std::min(next_housekeeping_, Clock::now() + liveness_.period());
}

// Connections close in order first, so that no XRC sender is left aiming at our SRQ. The goodbye
// also carries our last acknowledgement, which is why it is itself repeated.
bool Transport::close_step(Time now, bool owes) {
  if (owes && !connections_closing_) return false;
  Network* const network = lanes_.network.get();
  if (network == nullptr) return true;
  if (goodbye_deadline_ != never) return now >= goodbye_deadline_ || network->all_acknowledged();
  if (!std::exchange(connections_closing_, true)) network->connector().close_all();
  if (!network->connector().all_closed() || !network->all_acknowledged()) return false;
  // All is delivered, so a peer that turns out to be gone has only left first.
  peers_.set_explaining(false);
  for (const auto& peer : peers_.all()) {
    lane::UdFlow* flow = peer->reach.flow;
    if (flow != nullptr && flow->details)
      network->ud().signal(*flow, {lane::Signal::Code::goodbye});
  }
  goodbye_deadline_ = now + goodbye_patience;
  return false;
}

}  // namespace weft::peer
