#include "tests/unit/cm/network.hpp"

namespace weft::cm {

Remote Network::remote(PeerKey key) {
  return {key, verbs::gid_of_ipv4(0xC0000200 + key), static_cast<std::uint16_t>(key)};
}

InBandEngine& Network::add(PeerKey key, ibv_mtu mtu, Duration patience) {
  const Remote self = remote(key);
  engines_[key] =
      std::make_unique<InBandEngine>(InBandOptions{.self = key,
                                                   .port = {.number = 1,
                                                            .lid = self.lid,
                                                            .gid = self.gid,
                                                            .pkey = 0x8001,
                                                            .mtu = mtu,
                                                            .service_level = 3,
                                                            .traffic_class = 104,
                                                            .needs_grh = true},
                                                   .send =
                                                       [this, key](PeerKey peer, const Mad& mad) {
                                                         send({key, peer, mad});
                                                       },
                                                   .patience = patience});
  return *engines_[key];
}

void Network::send(const Packet& packet) {
  history.push_back(packet);
  if (chance(faults_.loss)) return;
  do {
    const Duration delay(
        std::uniform_int_distribution<Duration::rep>(0, faults_.jitter.count())(random_));
    in_flight_.emplace(now + 10us + delay, packet);
  } while (chance(faults_.duplication));
}

Network::Packet Network::take(std::size_t index) {
  return in_flight_.extract(std::next(in_flight_.begin(), static_cast<long>(index))).mapped();
}

void Network::deliver(const Packet& packet) {
  if (!engines_.contains(packet.to)) return;
  EXPECT_TRUE(engines_[packet.to]->receive(packet.from, packet.mad, now));
  dispatch(packet.to);
}

void Network::dispatch(PeerKey key) {
  if (!on_event) return;
  while (const auto event = engines_[key]->pop_event()) on_event(key, *event);
}

void Network::run_for(Duration duration) {
  const Time end = now + duration;
  for (;;) {
    Time next = in_flight_.empty() ? never : in_flight_.begin()->first;
    for (const auto& engine : engines_) next = std::min(next, engine.second->next_deadline());
    now = std::clamp(next, now, end);
    if (next > end) return;
    if (!in_flight_.empty() && in_flight_.begin()->first <= now) deliver(take(0));
    for (const auto& engine : engines_) {
      if (engine.second->next_deadline() > now) continue;
      engine.second->tick(now);
      dispatch(engine.first);
    }
  }
}

InBandEvent next_event(InBandEngine& engine, EventKind kind) {
  const auto event = engine.pop_event();
  if (event && event->kind == kind) return *event;
  throw std::runtime_error(fmt::format("expected {} but got {}", to_string(kind),
                                       event ? to_string(event->kind) : "no event"));
}

}  // namespace weft::cm
