// Many engines under loss, duplication and reordering. WEFT_TEST_SEED repeats a run.

#include <algorithm>
#include <cstdlib>
#include <set>

#include "tests/unit/cm/network.hpp"

namespace weft::cm {
namespace {

constexpr Service exclusive_service{.id = 5, .exclusive = true};
constexpr Service plain_service{.id = 6};

std::uint64_t printed_seed() {
  const char* given = std::getenv("WEFT_TEST_SEED");
  const std::uint64_t seed =
      given != nullptr ? std::strtoull(given, nullptr, 10) : std::random_device()();
  fmt::print("WEFT_TEST_SEED={}\n", seed);
  return seed;
}

/// Applications that accept everything, and release an id as soon as it has ended.
class Crowd {
 public:
  Crowd(PeerKey count, const Faults& faults, std::uint64_t seed) : network(faults, seed) {
    while (listeners_.size() < 2 * count) enter(listeners_.size() / 2 + 1);
    network.on_event = [this](PeerKey key, const InBandEvent& event) { handle(key, event); };
  }

  void enter(PeerKey key) {
    InBandEngine& engine = network.add(key, key % 2 == 0 ? IBV_MTU_1024 : IBV_MTU_4096);
    for (const Service& service : {exclusive_service, plain_service}) {
      listeners_.emplace_back(key, value_of(engine.listen(service)));
    }
  }

  void connect(PeerKey from, PeerKey to, const Service& service) {
    const auto id =
        network[from].connect(Network::remote(to), service, offer(++last_qp_), network.now);
    if (id) held[*id] = {from, last_qp_};
    EXPECT_TRUE(id || id.error().status == Status::in_use);
  }

  void release(Connection* id) {
    network[held.at(id).owner].release(*id, network.now);
    held.erase(id);
  }

  /// Every id still held is established, and paired with exactly the one that names it.
  void expect_paired() const {
    std::map<std::uint32_t, const Connection*> by_qp;
    for (const auto& id : held) by_qp[id.second.qp] = id.first;
    std::set<std::pair<PeerKey, PeerKey>> exclusive_pairs;
    for (const auto& id : held) {
      ASSERT_EQ(id.first->state(), State::established);
      const auto other = by_qp.find(raw(id.first->parameters().remote_qp));
      ASSERT_NE(other, by_qp.end());
      ASSERT_EQ(raw(other->second->parameters().remote_qp), id.second.qp);
      ASSERT_EQ(other->second->parameters().receive_psn, id.first->parameters().send_psn);
      ASSERT_EQ(other->second->parameters().mtu, id.first->parameters().mtu);
      if (id.first->service_id() != exclusive_service.id) continue;
      ASSERT_TRUE(exclusive_pairs.emplace(id.second.owner, id.first->peer()).second);
    }
  }

  void expect_nothing_leaks() {
    while (!held.empty()) release(held.begin()->first);
    for (const auto& listener : listeners_)
      network[listener.first].release(*listener.second, network.now);
    network.run_for(10min);
    while (!held.empty()) release(held.begin()->first);
    for (const auto& listener : listeners_) {
      ASSERT_EQ(network[listener.first].id_count(), 0U);
      ASSERT_EQ(network[listener.first].next_deadline(), never);
    }
  }

  struct Holder {
    PeerKey owner;
    std::uint32_t qp;
  };
  Network network;
  std::map<Connection*, Holder> held;
  std::map<EventKind, int> seen;
  double rejection = 0;

 private:
  void handle(PeerKey key, const InBandEvent& event) {
    ++seen[event.kind];
    if (event.kind == EventKind::connect_request) held[event.id] = {key, ++last_qp_};
    const bool asks =
        event.kind == EventKind::connect_request || event.kind == EventKind::connect_response;
    if (asks && network.chance(rejection)) {
      value_of(network[key].reject(*event.id, {}, network.now));
      release(event.id);
    } else if (event.kind == EventKind::connect_request) {
      value_of(network[key].accept(*event.id, offer(last_qp_), network.now));
    } else if (event.kind == EventKind::connect_response) {
      value_of(network[key].establish(*event.id));
    } else if (event.kind != EventKind::established) {
      release(event.id);
    }
  }

  std::vector<std::pair<PeerKey, Connection*>> listeners_;
  std::uint32_t last_qp_ = 0;
};

constexpr Faults hostile{.loss = 0.2, .duplication = 0.1, .jitter = 120ms};

TEST(InBandProperty, AThousandConnectionsAtOnceAllEndEstablishedAndLeakNothing) {
  Crowd crowd(2, hostile, printed_seed());
  for (int made = 0; made < 1000; ++made) crowd.connect(1, 2, plain_service);
  crowd.network.run_for(4min);
  EXPECT_EQ(crowd.held.size(), 2000U);
  crowd.expect_paired();
  crowd.expect_nothing_leaks();
}

TEST(InBandProperty, AThousandCrossingPairsEachEndWithOneConnectionAndLeakNothing) {
  Crowd crowd(46, hostile, printed_seed());
  int pairs = 0;
  for (PeerKey low = 1; low <= 46; ++low) {
    for (PeerKey high = low + 1; high <= 46 && pairs < 1000; ++high, ++pairs) {
      crowd.connect(low, high, exclusive_service);
      crowd.connect(high, low, exclusive_service);
    }
  }
  crowd.network.run_for(4min);
  EXPECT_EQ(crowd.seen[EventKind::crossed], 1000);
  EXPECT_EQ(crowd.seen[EventKind::connect_request], 1000);
  EXPECT_EQ(crowd.held.size(), 2000U);
  crowd.expect_paired();
  crowd.expect_nothing_leaks();
}

TEST(InBandProperty, ACrossingEndsWithOneConnectionInEveryOrderOfItsFirstMessages) {
  // Each base-4 digit drops the oldest packet, or delivers it, the newest, or the oldest twice.
  for (int script = 0; script < 2 * 256; ++script) {
    SCOPED_TRACE(script);
    Crowd crowd(3, {}, 1);
    crowd.connect(script % 2 == 0 ? 1 : 3, script % 2 == 0 ? 3 : 1, exclusive_service);
    crowd.connect(script % 2 == 0 ? 3 : 1, script % 2 == 0 ? 1 : 3, exclusive_service);
    std::vector<Network::Packet> late;
    for (int digits = script / 2, step = 0; step < 4 && crowd.network.in_flight() != 0;
         digits /= 4, ++step) {
      const auto packet = crowd.network.take(digits % 4 == 2 ? crowd.network.in_flight() - 1 : 0);
      if (digits % 4 != 0) crowd.network.deliver(packet);
      if (digits % 4 == 3) late.push_back(packet);
    }
    crowd.network.run_for(5s);
    for (const auto& packet : late) crowd.network.deliver(packet);
    crowd.network.run_for(5s);
    ASSERT_EQ(crowd.held.size(), 2U);
    crowd.expect_paired();
  }
}

TEST(InBandProperty, ARestartedPeerIsNotTakenForACrossing) {
  Crowd crowd(2, {}, 1);
  crowd.connect(2, 1, exclusive_service);
  crowd.network.run_for(1s);
  // The same host, and perhaps the same QP numbers, but a new endpoint id.
  crowd.enter(3);
  crowd.connect(3, 1, exclusive_service);
  crowd.network.run_for(1s);
  EXPECT_EQ(crowd.seen[EventKind::crossed], 0);
  EXPECT_EQ(crowd.held.size(), 4U);
  crowd.expect_paired();
}

TEST(InBandProperty, AfterAnyMixOfCallsBothSidesAgreeAndNothingLeaks) {
  const std::uint64_t seed = printed_seed();
  for (std::uint64_t round = 0; round < 30 && !HasFailure(); ++round) {
    Crowd crowd(3, hostile, seed + round);
    crowd.rejection = 0.1;
    std::mt19937_64 random(seed + round);
    for (int step = 0; step < 100; ++step) {
      const PeerKey from = 1 + random() % 3;
      crowd.connect(from, 1 + (from + random() % 2) % 3,
                    random() % 3 == 0 ? plain_service : exclusive_service);
      // By QP number, since the order of addresses differs from run to run.
      const auto victim = std::ranges::max_element(
          crowd.held, {}, [salt = random() | 1](const auto& id) { return id.second.qp * salt; });
      if (victim != crowd.held.end() && random() % 2 == 0) {
        if (!crowd.network[victim->second.owner].disconnect(*victim->first, crowd.network.now) ||
            random() % 2 == 0) {
          crowd.release(victim->first);
        }
      }
      crowd.network.run_for(random() % 100 * 1ms);
    }
    crowd.network.run_for(4min);
    crowd.expect_paired();
    crowd.expect_nothing_leaks();
  }
}

TEST(InBandProperty, WhenNothingGetsThroughTheRetryStormShrinks) {
  Crowd crowd(2, {.loss = 1}, printed_seed());
  for (int made = 0; made < 200; ++made) crowd.connect(1, 2, plain_service);
  const auto sent_within = [&](Duration duration) {
    crowd.network.history.clear();
    crowd.network.run_for(duration);
    return crowd.network.history.size();
  };
  EXPECT_LE(sent_within(10s), 200U * 11);
  EXPECT_LE(sent_within(10s), 200U * 6);
  // Jitter has spread what began in one instant.
  EXPECT_LE(sent_within(100ms), 40U);
}

}  // namespace
}  // namespace weft::cm
