#include "core/peer/path_manager.hpp"

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// In Gb/s. One queue pair reads at most about 300, so a lone port this fast gets a second.
constexpr unsigned beyond_one_queue_pair = 400;
/// A peer that no path reaches for this long may be cut off by a fault that no port reports.
constexpr Duration patience_before_waking = std::chrono::seconds(1);
/// How long a path that is silent, though both its ports are up, is left alone.
constexpr Duration stripe_retry = std::chrono::seconds(10);

}  // namespace

// An address names no subnets. Ranks choose their first ports from the same one.
std::vector<lane::PortEntry> PathManager::ports_in(const lane::EndpointAddress& address) const {
  const Ports own = rails_.table().ports();
  const lane::PortEntry first{.gid = {address.gid},
                              .subnet = own[0].subnet,
                              .queue_pair = address.queue_pair,
                              .lid = address.lid,
                              .gigabits = own[0].gigabits,
                              .role = RailRole::active};
  if (address.second_queue_pair == 0) return {first};
  lane::PortEntry second = first;
  second.queue_pair = address.second_queue_pair;
  second.role = RailRole::listening;
  second.gid = address.is_roce() ? verbs::gid_of_ipv4(address.second_port) : verbs::Gid{};
  second.lid = address.is_roce() ? 0 : address.second_port;
  if ((address.flags & lane::EndpointAddress::second_on_other_subnet) != 0) {
    const auto other = std::ranges::find_if(
        own, [&](const lane::PortEntry& port) { return port.subnet != first.subnet; });
    if (other != own.end()) second.subnet = other->subnet;
  }
  return {first, second};
}

lane::PortEntry PathManager::port_of(const Peer& peer, std::size_t index) const {
  return peer.paths ? peer.paths->ports.at(index) : ports_in(peer.address).at(index);
}

bool PathManager::is_open(const Peer& peer, Path path) const {
  const Ports own = rails_.table().ports();
  const std::size_t known = peer.paths ? peer.paths->ports.size() : 1;
  return path.local < own.size() && own[path.local].listens() && path.remote < known;
}

bool PathManager::is_in_doubt(const Peer& peer) const {
  return !is_open(peer, peer.path()) || (peer.paths && peer.paths->search.is_searching() &&
                                         !peer.paths->search.working().contains(peer.path()));
}

Paths& PathManager::paths_of(Peer& peer) {
  if (!peer.paths) peer.paths = std::make_unique<Paths>(Paths{.ports = ports_in(peer.address)});
  return *peer.paths;
}

void PathManager::start(Peer& peer) {
  follow(peer);
  if (rails_.table().version != 0) search(peer, Clock::now());
}

void PathManager::follow(Peer& peer) {
  const Path path = peer.path();
  peers_.account(peer);
  ud_.set_path(*peer.reach.flow, rails_[path.local].datagrams(), port_of(peer, path.remote));
}

void PathManager::search(Peer& peer, Time now) {
  Paths& paths = paths_of(peer);
  paths.search.on_ports(paths_between(rails_.table().ports(), paths.ports), now);
  schedule(peer);
}

void PathManager::schedule(Peer& peer) {
  deadline_ = std::min(deadline_, peer.paths->search.deadline());
  if (!std::exchange(peer.paths->is_timed, true)) timed_.push_back(&peer);
}

void PathManager::on_own_ports_changed(Time now) {
  for (const auto& peer : peers_.all()) {
    if (peer->reach.flow != nullptr && !peer->failed()) search(*peer, now);
  }
}

void PathManager::on_silence(Peer& peer, Time now) {
  if (peer.paths) {
    peer.paths->search.start(now);
    schedule(peer);
  } else if (rails_.size() > 1 || peer.address.second_queue_pair != 0) {
    search(peer, now);
  }
}

void PathManager::learn(Peer& peer, const lane::PortTable& table, Time now) {
  Paths& paths = paths_of(peer);
  // A table never shrinks, and the peer's path must stay within it.
  if (paths.version >= table.version || table.count < paths.ports.size()) return;
  paths.version = table.version;
  paths.ports.assign(table.ports().begin(), table.ports().end());
  if (std::ranges::find(paths.ports, RailRole::down, &lane::PortEntry::role) != paths.ports.end()) {
    for (const lane::PortEntry& port : paths.ports) {
      if (port.listens()) rails_.wake(port.subnet);
    }
  }
  search(peer, now);
}

void PathManager::on_probe(Peer& peer, std::uint8_t rail, const lane::PathProbe& probe, Time now) {
  const Path path{rail, static_cast<std::uint8_t>(probe.from)};
  learn(peer, probe.table, now);
  if (probe.is_answer == 0) {
    return send_probe(peer, path, probe.table.entries.at(path.remote), probe.round, true);
  }
  peer.paths->search.on_answer(path, probe.round, now);
  schedule(peer);
}

void PathManager::send_probe(Peer& peer, Path path, const lane::PortEntry& to, std::uint32_t round,
                             bool is_answer) {
  ud_.probe_path(*peer.reach.flow, rails_[path.local].datagrams(), to,
                 {round, is_answer, path.local, rails_.table()});
}

std::vector<Path> PathManager::stripes_for(Peer& peer, Path main, bool is_lower, Time now) {
  const Ports own = rails_.table().ports();
  if (std::ranges::count(own, RailRole::active, &lane::PortEntry::role) < 2) {
    return own[main.local].gigabits >= beyond_one_queue_pair ? std::vector{main}
                                                             : std::vector<Path>{};
  }
  if (!peer.paths) search(peer, now);
  Paths& paths = *peer.paths;
  std::vector<Path> stripes =
      plan_stripes(main, paths.search.working(), own, paths.ports, is_lower);
  const PathSet hoped = paths_between(own, paths.ports).likely;
  if (now >= paths.next_exploration &&
      plan_stripes(main, hoped, own, paths.ports, is_lower).size() > stripes.size()) {
    paths.next_exploration = now + stripe_retry;
    on_silence(peer, now);
  }
  return stripes;
}

std::vector<PathManager::Outcome> PathManager::tick(Time now) {
  std::vector<Outcome> outcomes;
  deadline_ = never;
  std::erase_if(timed_, [&](Peer* peer) {
    PathSearch& search = peer->paths->search;
    const Path before = search.path();
    const PathSearch::Step step = search.on_time(now);
    for (const Path path : step.probes.best_first()) {
      send_probe(*peer, path, peer->paths->ports[path.remote], search.round(), false);
    }
    if (search.unanswered_for(now) >= patience_before_waking) rails_.wake_standby();
    if (step.has_ended) {
      follow(*peer);
      if (search.path() != before) explain_move(*peer, before);
      outcomes.push_back({peer, before});
    }
    deadline_ = std::min(deadline_, search.deadline());
    peer->paths->is_timed = search.deadline() != never;
    return !peer->paths->is_timed;
  });
  return outcomes;
}

// The side whose port has failed says so itself.
void PathManager::explain_move(Peer& peer, Path before) {
  const Paths& paths = *peer.paths;
  const Path path = peer.path();
  peer.recovery.cause.clear();
  log(LogLevel::info, "{} is now reached from port {}, at its port number {}", peers_.name_of(peer),
      rails_[path.local].port().name(), path.remote + 1);
  if (!rails_.table().entries.at(before.local).listens()) return;
  if (paths.search.working().contains(before)) {
    if (path.local >= before.local)
      rails_.record_move(before.local, path.local, "a peer's port is up");
  } else if (!paths.ports[before.remote].listens()) {
    rails_.record_move(before.local, path.local, "a peer's port has failed");
  } else {
    rails_.record_move(before.local, path.local, "a path has fallen silent");
    fall_back("path", fmt::format("{} does not answer on its best path from port {}, although "
                                  "both ports are up, so its traffic takes another. Check the "
                                  "switches, and run `weft doctor` on both nodes",
                                  peers_.name_of(peer), rails_[before.local].port().name()));
  }
}

}  // namespace weft::peer
