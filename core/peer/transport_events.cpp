// What the lanes report, and the watch on silent peers.
#include <algorithm>

#include "core/base/log.hpp"
#include "core/peer/transport.hpp"

namespace weft::peer {
namespace {

Peer& owner_of(const lane::Link& link) { return *static_cast<Peer*>(link.owner); }

}  // namespace

void Transport::adopt_newcomers() {
  for (lane::UdFlow* flow : std::exchange(ud_->events().newcomers, {})) {
    Peer& peer = roster_.get(flow->address);
    flow->owner = &peer;
    peer.flow = flow;
    if (peer.failed()) {
      ud_->close(*flow);
    } else if (!std::exchange(peer.started, true)) {
      start_remote(peer, {});
    }
  }
}

void Transport::on_signal(Peer& peer, lane::Signal signal) {
  switch (signal.code) {
    case lane::Signal::Code::keepalive:
      return;
    case lane::Signal::Code::goodbye:
      peer.left_in_order = true;
      return roster_.fail(peer, Status::peer_failed, "it has closed its endpoint");
    case lane::Signal::Code::finish:
    case lane::Signal::Code::drained:
    case lane::Signal::Code::leave:
      return connector_->on_signal(peer, signal);
  }
  ++statistics_.dropped_malformed;
}

// Signals come first: they name links, which the later steps may destroy.
void Transport::handle_hca_events() {
  const Time now = Clock::now();
  std::vector<std::pair<Peer*, lane::Signal>> signals;
  for (const lane::SignalArrival& arrival : hca_->signals()) {
    signals.emplace_back(&owner_of(*arrival.link), arrival.signal);
  }
  hca_->signals().clear();
  for (const auto& [peer, signal] : signals) on_signal(*peer, signal);

  for (const auto& message : std::exchange(ud_->events().management, {})) {
    Peer& peer = owner_of(*message.flow);
    if (!peer.failed()) connector_->on_management(peer, message.bytes, now);
  }
  for (const auto& loss : std::exchange(ud_->events().losses, {})) {
    Peer& peer = owner_of(*loss.flow);
    if (loss.reset) {
      roster_.fail(peer, Status::peer_failed,
                   "it has closed its endpoint or given up on this process; look for its "
                   "own error message");
    } else {
      examine_port();
      roster_.fail(peer, Status::unreachable, loss.reason);
      roster_.explain(peer);
    }
  }
  for (auto& breakages = connected_->events().breakages; !breakages.empty();) {
    const lane::ConnectedLane::Breakage breakage = breakages.back();
    breakages.pop_back();
    examine_port();
    connector_->on_broken(*breakage.queue, breakage.reason);
  }
  connector_->tick(now);
  leave_failed_port();
}

void Transport::examine_port() {
  if (polled_hca_ != nullptr) hca_->examine();
  leave_failed_port();
}

void Transport::leave_failed_port() {
  if (polled_hca_ == nullptr || hca_->fatal_error().empty()) return;
  polled_hca_ = nullptr;
  log_line(LogLevel::error, hca_->fatal_error());
  for (const auto& peer : roster_.all()) {
    if (peer->flow != nullptr) roster_.fail(*peer, Status::device_error, hca_->fatal_error());
  }
}

void Transport::handle_shm_events() {
  for (const lane::ShmEvent& event : std::exchange(shm_->events(), {})) {
    Peer& peer = roster_.get(event.link->address);
    event.link->owner = &peer;
    const bool is_undecided = !peer.failed() && peer.path == Path::none && !peer.connection_lane;
    peer.started = true;
    if (event.link->state == lane::ShmLink::State::ended && !is_undecided) continue;
    peer.shm = event.link;
    switch (event.kind) {
      case lane::ShmEvent::Kind::attached:
        if (is_undecided) roster_.set_path(peer, Path::shm);
        break;
      case lane::ShmEvent::Kind::unattachable:
        shm_->end(*std::exchange(peer.shm, nullptr));
        if (is_undecided) start_remote(peer, "shared memory cannot be used: " + event.reason);
        break;
      case lane::ShmEvent::Kind::gone:
        roster_.fail(peer, Status::peer_failed, event.reason);
        break;
      case lane::ShmEvent::Kind::broken:
        roster_.fail(peer, Status::protocol_error, event.reason);
        roster_.explain(peer);
        break;
    }
    if (peer.failed()) shm_->end(*event.link);
  }
}

void Transport::tick(Time now) {
  const bool readable = readable_.load(std::memory_order_relaxed) && readable_.exchange(false);
  if (shm_) {
    if (readable || shm_->attaching()) shm_->serve_socket();
    shm_->tick(now);
    if (!shm_->events().empty()) handle_shm_events();
  }
  if (polled_hca_ == nullptr) return;
  if (readable) hca_->drain_descriptor();
  hca_->tick(now);
  leave_failed_port();
  if (polled_hca_ == nullptr) return;
  if (hca_has_events()) return handle_hca_events();
  connector_->tick(now);
  leave_failed_port();
}

Peer* Transport::take_failed() {
  std::vector<Peer*>& failed = roster_.newly_failed();
  if (failed.empty()) return nullptr;
  Peer& peer = *failed.back();
  failed.pop_back();
  if (peer.shm != nullptr) shm_->end(*peer.shm);
  if (peer.flow != nullptr) {
    connector_->abandon(peer);
    ud_->close(*peer.flow);
  }
  return &peer;
}

Duration Transport::housekeeping_period() const {
  return std::clamp<Duration>(std::min<Duration>(patience_ / 16, settings_.idle_timeout / 4),
                              std::chrono::milliseconds(2), std::chrono::seconds(1));
}

void Transport::housekeep(Time now) {
  const Duration period = housekeeping_period();
  // Time in which this process did not run, as when a whole job is suspended, is not silence.
  const Duration elapsed = std::min(now - std::exchange(last_housekeeping_, now), 2 * period);
  next_housekeeping_ = now + period;
  if (shm_) {
    shm_->housekeep(now);
    handle_shm_events();
  }
  if (connector_) connector_->housekeep(now);
  for (const auto& peer : roster_.all()) check_silence(*peer, elapsed);
}

void Transport::check_silence(Peer& peer, Duration elapsed) {
  const bool awaited =
      std::exchange(peer.awaited, false) || (peer.flow != nullptr && !peer.flow->acknowledged());
  bool heard = peer.path == Path::self;
  if (peer.shm != nullptr) heard |= std::exchange(peer.shm->heard, false);
  if (peer.flow != nullptr) heard |= std::exchange(peer.flow->heard, false);
  if (heard || !awaited || peer.failed()) {
    peer.silence = {};
    return;
  }

  start(peer);
  peer.silence += elapsed;
  if (peer.silence >= patience_ - 2 * housekeeping_period()) {
    if (peer.flow != nullptr) examine_port();
    roster_.fail(peer, Status::timed_out,
                 fmt::format("it has not answered for {:.3g} s, so it has died or is stopped, or "
                             "the network is down. Look for its own error message, and run `weft "
                             "doctor`; under a debugger, raise FI_WEFT_PEER_TIMEOUT",
                             std::chrono::duration<double>(peer.silence).count()));
    roster_.explain(peer);
  } else if (peer.silence >= patience_ / 4 && peer.flow != nullptr && peer.flow->acknowledged()) {
    ud_->signal(*peer.flow, {lane::Signal::Code::keepalive});
  }
}

}  // namespace weft::peer
