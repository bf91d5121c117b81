#include "core/peer/network.hpp"

namespace weft::peer {
namespace {

constexpr std::uint32_t rounds_that_a_rail_stays_busy = 1 << 14;
constexpr Duration count_patience = std::chrono::milliseconds(5);

}  // namespace

Network::Upper::Upper(Network& network, const Options& options)
    : paths(*network.rails_, network.ud_, options.peers),
      replayer(network.ud_, options.peers, network.rails_->counts()),
      connector({*network.rails_, network.ud_, options.peers, paths, replayer, options.self.address,
                 options.settings, options.statistics}),
      rdma(*network.rails_, connector) {}

Network::Network(const Options& options)
    : peers_(options.peers),
      statistics_(options.statistics),
      on_life_signal_(options.on_life_signal),
      ud_(options.self, options.greeter, events_, options.statistics) {}

Result<std::unique_ptr<Network>> Network::open(const Options& options) {
  std::unique_ptr<Network> network(new Network(options));
  auto rails = lane::RailSet::open(
      {options.settings, network->ud_, network->events_, options.statistics, options.on_event},
      options.self);
  if (!rails) return fail(rails);
  network->rails_ = std::move(*rails);
  network->upper_ = std::make_unique<Upper>(*network, options);
  if (auto listening = network->connector().listen(); !listening) return fail(listening);
  options.peers.count_rails_in(network->rails_->counts());
  options.statistics.port = network->rails()[0].port().name();
  return network;
}

void Network::open_flow(Peer& peer) {
  if (peer.reach.flow != nullptr) return;
  peer.reach.flow = &ud_.open(peer.address);
  peer.reach.flow->owner = &peer;
  upper_->paths.start(peer);
}

void Network::abandon(Peer& peer) {
  if (peer.reach.flow == nullptr) return;
  upper_->connector.abandon(peer);
  upper_->replayer.abandon(peer);
  upper_->paths.abandon(peer);
  ud_.close(*peer.reach.flow);
}

bool Network::has_work() {
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    if (has_rdma(i)) return true;
  }
  return busy_rounds_ != 0 || ud_.has_work() || events_.any() || !events_.fetches.empty() ||
         !events_.accesses.empty() || upper_->connector.has_work() || upper_->replayer.has_work();
}

bool Network::poll_other_rails(lane::FrameSink& visit) {
  bool worked = false;
  auto note_and_visit = [&](lane::Link& link, ByteView frame) {
    worked = true;
    busy_rounds_ = rounds_that_a_rail_stays_busy;
    return visit(link, frame);
  };
  const lane::Rail* const busiest = busiest_rail();
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    lane::Rail& rail = (*rails_)[i];
    if (&rail != busiest && rail.listens()) worked |= rail.poll(note_and_visit);
  }
  if (rails_->size() == 1) busy_rounds_ = 0;
  return worked;
}

bool Network::progress(lane::FrameSink& visit, bool thorough) {
  bool worked = false;
  if (thorough || busy_rounds_ != 0) {
    busy_rounds_ -= busy_rounds_ != 0 ? 1 : 0;
    worked = poll_other_rails(visit);
  }
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    if (!has_rdma(i)) continue;
    (*rails_)[i].connected().flush_writes();
    worked |= (*rails_)[i].connected().poll_sends();
  }
  if (ud_.has_work()) worked |= ud_.progress(visit);
  if (events_.any() || upper_->connector.has_work()) {
    const Time now = Clock::now();
    worked |= events_.any();
    handle_events(now);
    upper_->connector.tick(now);
  }
  if (upper_->replayer.has_work()) worked |= upper_->replayer.progress();
  return worked;
}

void Network::on_signal(Peer& peer, const lane::Signal& signal, Time now) {
  using enum lane::Signal::Code;
  switch (signal.code) {
    case keepalive:
    case wake:
      return;
    case goodbye:
    case inquiry:
    case ended:
      return on_life_signal_(peer, signal);
    case finish:
    case drained:
    case leave:
      return upper_->connector.on_signal(peer, signal, now);
    case sever:
      upper_->connector.sever(peer, signal.subject);
      return upper_->replayer.on_signal(peer, signal);
    case resume_request:
      upper_->connector.on_signal(peer, signal, now);
      [[fallthrough]];
    case resume:
    case count_request:
    case count:
    case severed:
      return upper_->replayer.on_signal(peer, signal);
  }
  ++statistics_.dropped_malformed;
}

// Probes come first, since a connection request may name a port that they tell of.
void Network::handle_events(Time now) {
  const auto each = [](auto& queue, auto handle) {
    for (const auto& event : std::exchange(queue, {})) {
      if (Peer& peer = peer_of(event.owner); !peer.failed()) handle(peer, event);
    }
  };
  using lane::Events;
  each(events_.probes, [&](Peer& peer, const Events::Probed& event) {
    upper_->paths.on_probe(peer, event.rail, event.probe, now);
  });
  each(events_.signals,
       [&](Peer& peer, const Events::Signalled& event) { on_signal(peer, event.signal, now); });
  each(events_.management, [&](Peer& peer, const Events::Management& event) {
    upper_->connector.on_management(peer, event.bytes, now);
  });
  each(events_.resets, [&](Peer& peer, const Events::Concerning&) {
    peers_.fail(peer, Status::peer_failed,
                "it has closed its endpoint or given up on this process; look for its own error "
                "message");
  });
  each(events_.silences, [&](Peer& peer, const Events::Concerning&) {
    (*rails_)[peer.path().local].examine();
    upper_->paths.on_silence(peer, now);
  });
  while (!events_.breakages.empty()) {
    const Events::Breakage breakage = std::move(events_.breakages.back());
    events_.breakages.pop_back();
    upper_->connector.on_broken(breakage, now);
  }
  if (rails_->has_news()) review_rails(now);
  if (upper_->paths.deadline() > now) return;
  for (const PathManager::Outcome& outcome : upper_->paths.tick(now)) {
    upper_->connector.on_paths_found(outcome);
  }
}

void Network::review_rails(Time now) {
  if (rails_->review([&](lane::Rail& rail) { upper_->connector.on_rail_lost(rail); })) {
    upper_->paths.on_own_ports_changed(now);
  }
  if (!rails_->all_gone()) return;
  for (const auto& peer : peers_.all()) {
    if (peer->reach.flow != nullptr)
      peers_.fail(*peer, Status::device_error, rails_->why_all_gone());
  }
}

void Network::tick(Time now) {
  bool needs_counts = false;
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    (*rails_)[i].tick(now);
    needs_counts |= (*rails_)[i].needs_counts();
  }
  ud_.tick(now);
  handle_events(now);
  upper_->connector.tick(now);
  // Counts come unasked, unless they are lost or the peer is slow.
  if (needs_counts && next_count_request_ == never) next_count_request_ = now + count_patience;
  if (now >= next_count_request_) {
    next_count_request_ = never;
    if (needs_counts) upper_->replayer.ask_for_buffers();
  }
}

void Network::housekeep(Time now) {
  handle_events(now);
  rails_->housekeep();
  upper_->connector.housekeep(now);
  upper_->replayer.ask_idle_peers(now);
}

std::vector<int> Network::descriptors() {
  std::vector<int> descriptors;
  descriptors.reserve(rails_->size());
  for (std::size_t i = 0; i < rails_->size(); ++i) descriptors.push_back((*rails_)[i].descriptor());
  return descriptors;
}

void Network::drain_descriptors() {
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    if ((*rails_)[i].listens()) (*rails_)[i].drain_descriptor();
  }
}

Time Network::prepare_sleep(Time now) {
  Time deadline = std::min(ud_.deadline(now), upper_->connector.deadline(now));
  for (std::size_t i = 0; i < rails_->size(); ++i) {
    deadline = std::min(deadline, (*rails_)[i].prepare_sleep(now));
  }
  const bool has_news = events_.any() || rails_->has_news();
  return has_news ? now : std::min(deadline, upper_->paths.deadline());
}

bool Network::all_acknowledged() const {
  return std::ranges::all_of(peers_.all(), [](const auto& peer) {
    const lane::UdFlow* flow = peer->reach.flow;
    return flow == nullptr || (flow->acknowledged() && !peer->recovery.replay.holds());
  });
}

}  // namespace weft::peer
