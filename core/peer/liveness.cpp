#include "core/peer/liveness.hpp"

#include <algorithm>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"

namespace weft::peer {
namespace {

using Code = lane::Signal::Code;

constexpr Duration keepalive_after = std::chrono::seconds(4);
constexpr Duration warning_after = std::chrono::seconds(10);

bool sees_process_of(std::uint64_t node, std::uint32_t process_space, const Peer& peer) {
  const lane::UdFlow* flow = peer.reach.flow;
  return peer.address.node == node && flow != nullptr && flow->details &&
         flow->details->process_space == process_space;
}

}  // namespace

Duration Liveness::period() const {
  return std::clamp<Duration>(std::min(patience_ / 16, idle_timeout_ / 4),
                              std::chrono::milliseconds(2), std::chrono::seconds(1));
}

void Liveness::check(Time now) {
  // Time in which this process did not run, as when a whole job is suspended, is not silence.
  const Duration elapsed = std::min(now - std::exchange(last_check_, now), 2 * period());
  for (const auto& peer : peers_.all()) check(*peer, elapsed);
}

void Liveness::check(Peer& peer, Duration elapsed) {
  Silence& silence = peer.silence;
  const Reach& reach = peer.reach;
  const bool awaited = std::exchange(silence.awaited, false) || peer.recovery.replay.holds() ||
                       (reach.flow != nullptr && reach.flow->is_overdue());
  bool heard = peer.outlet == Outlet::self;
  if (reach.shm != nullptr) heard |= std::exchange(reach.shm->heard, false);
  if (reach.flow != nullptr) heard |= std::exchange(reach.flow->heard, false);
  if (heard || !awaited || peer.failed()) {
    silence.length = {};
    return;
  }
  first_contact_.start(peer);
  silence.length += elapsed;
  if (silence.length >= patience_ - 2 * period()) return time_out(peer);
  if (reach.flow != nullptr) investigate(peer);
}

void Liveness::investigate(Peer& peer) {
  lane::UdFlow& flow = *peer.reach.flow;
  lane::UdLane& ud = lanes_.network->ud();
  const lane::Introduction& self = lanes_.introduction;
  if (sees_process_of(self.address.node, self.details.process_space, peer) &&
      has_ended(peer.address.process)) {
    return on_ended(peer);
  }
  if (flow.acknowledged()) {
    // A peer that has never answered is called at once if a connection waits for it.
    const bool is_due = peer.silence.length >= std::min(patience_ / 4, keepalive_after) ||
                        (!flow.details && peer.connections.outbound != nullptr);
    if (is_due) ud.signal(flow, {Code::keepalive});
    return;
  }
  if (const std::string problem = flow.queue->path_problem(flow.destination);
      !problem.empty() && peer.silence.length >= warning_after) {
    warn_once("no_path",
              fmt::format("still waiting for a path to {}: {}", peers_.name_of(peer), problem));
  }
  const auto& all = peers_.all();
  for (std::size_t tried = 0; flow.details && tried < all.size(); ++tried) {
    const Peer& witness = *all[next_witness_++ % all.size()];
    if (&witness != &peer && !witness.failed() &&
        sees_process_of(peer.address.node, flow.details->process_space, witness)) {
      return ud.hint(*witness.reach.flow,
                     {Code::inquiry, peer.address.process, peer.address.endpoint});
    }
  }
}

void Liveness::on_signal(Peer& peer, const lane::Signal& signal) {
  if (signal.code == Code::goodbye) {
    peer.fate.left_in_order = true;
    peers_.fail(peer, Status::peer_failed, "it has closed its endpoint");
  } else if (signal.code == Code::inquiry) {
    if (!has_ended(signal.subject)) return;
    lanes_.network->ud().hint(*peer.reach.flow, {Code::ended, 0, signal.value});
  } else if (Peer* ended = peers_.find(signal.value); ended != nullptr && !ended->failed()) {
    on_ended(*ended);
  }
}

void Liveness::on_ended(Peer& peer) {
  peers_.fail(peer, Status::peer_failed,
              "its process has ended; look for its own error message or signal");
  peers_.explain(peer);
}

void Liveness::time_out(Peer& peer) {
  std::string known;
  if (const lane::UdFlow* flow = peer.reach.flow) {
    lane::RailSet& rails = lanes_.network->rails();
    rails[peer.path().local].examine();
    known = rails.problems();
    for (const std::string& problem :
         {flow->queue->path_problem(flow->destination), peer.recovery.cause}) {
      if (!problem.empty()) known += fmt::format("Before that: {}. ", problem);
    }
  }
  peers_.fail(peer, Status::timed_out,
              fmt::format("it has not answered for {:.3g} s, so it has died or is stopped, or the "
                          "network is down. {}Look for its own error message, and run `weft "
                          "doctor`; under a debugger, raise FI_WEFT_PEER_TIMEOUT",
                          std::chrono::duration<double>(peer.silence.length).count(), known));
  peers_.explain(peer);
}

}  // namespace weft::peer
