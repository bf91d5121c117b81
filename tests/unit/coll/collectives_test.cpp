#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <random>

#include "core/base/bytes.hpp"
#include "core/coll/tree.hpp"
#include "tests/unit/coll/baselines.hpp"
#include "tests/unit/coll/simulator.hpp"

namespace weft::coll::simulation {
namespace {

using Kind = Collective::Kind;
using Data = std::vector<std::byte>;
using namespace std::chrono_literals;

/// Applies `operation` to elements of type T.
template <typename T, T operation(T, T)>
class Elementwise final : public Reduction {
 public:
  explicit Elementwise(bool is_commutative) {
    element_size = sizeof(T);
    commutes = is_commutative;
  }
  void combine(const std::byte* left, std::byte* right, std::size_t count) const override {
    for (; count != 0; --count, left += sizeof(T))
      right = store(right, operation(load<T>(left), load<T>(right)));
  }
};

/// x -> factor * x + term. Twelve bytes divide no chunk.
struct Line {
  std::uint32_t factor, term, count;
};
Line compose(Line outer, Line inner) {
  return {outer.factor * inner.factor, outer.factor * inner.term + outer.term,
          outer.count + inner.count};
}
template <typename T>
T add(T left, T right) {
  return left + right;
}

const Elementwise<Line, compose> composition(false);
const Elementwise<std::uint32_t, add> integer_sum(true);
const Elementwise<float, add> float_sum(true);

// Odd bytes, so that no product of factors becomes 0.
void fill(std::size_t call, Rank member, std::span<std::byte> input) {
  std::minstd_rand random(1 + call * 1000 + member);
  Data period(std::min<std::size_t>(input.size(), 1021));
  for (std::byte& byte : period) byte = static_cast<std::byte>(random() >> 8 | 1);
  for (std::size_t at = 0; at < input.size(); at += period.size()) {
    std::memcpy(&input[at], period.data(), std::min(period.size(), input.size() - at));
  }
}

Data expected_of(const Collective& call, std::size_t index, Rank members) {
  Data result(call.size);
  if (call.kind == Kind::broadcast) fill(index, call.root, result);
  for (Rank member = members; member-- > 0;) {
    if (call.kind == Kind::allgather) {
      fill(index, member,
           std::span(result).subspan(call.size / members * member, call.size / members));
    } else if (call.kind == Kind::allreduce) {
      Data operands(call.size);
      fill(index, member, member + 1 == members ? result : operands);
      if (member + 1 != members)
        call.reduction->combine(operands.data(), result.data(),
                                call.size / call.reduction->element_size);
    }
  }
  return result;
}

Outcome run_checked(Scenario scenario) {
  std::vector<Data> expected;
  expected.reserve(scenario.calls.size());
  for (const Collective& call : scenario.calls)
    expected.push_back(expected_of(call, expected.size(), scenario.places.size()));
  std::vector<std::size_t> entered(expected.size());
  scenario.input_of = [&](std::size_t call, Rank member, std::span<std::byte> input) {
    ++entered[call];
    fill(call, member, input);
  };
  scenario.on_result = [&](std::size_t call, Rank member, ByteView result) {
    EXPECT_TRUE(Data(result.begin(), result.end()) == expected[call])
        << "call " << call << ", member " << member;
    if (scenario.calls[call].kind == Kind::barrier) {
      EXPECT_EQ(entered[call], scenario.places.size());
    }
  };
  return run(scenario);
}

std::vector<Place> in_blocks(std::uint32_t nodes, std::uint32_t each, std::uint32_t domain = 1000) {
  std::vector<Place> places;
  places.reserve(nodes * each);
  for (std::uint32_t member = 0; member < nodes * each; ++member)
    places.push_back({1 + member / each, member % each / domain});
  return places;
}

std::vector<Place> random_places(std::mt19937_64& random) {
  const std::uint64_t nodes = std::array{1, 1, 2, 3, 5, 12}[random() % 6];
  if (random() % 5 == 0) return separate_nodes(1 + nodes);
  std::vector<Place> places(2 + random() % 20);
  for (Place& place : places) place = {1 + random() % nodes, random() % 3};
  if (random() % 2 == 0) {
    std::ranges::sort(places, {}, [](Place place) { return std::pair(place.node, place.domain); });
  }
  return places;
}

Collective random_call(std::mt19937_64& random, const Layout& layout) {
  const auto kind = static_cast<Kind>(random() % 4);
  const std::size_t size = 1 + random() % std::array{8, 60, 60, 5000, 5000, 100'000}[random() % 6];
  if (kind == Kind::barrier) return {};
  if (kind == Kind::broadcast) return {kind, size, static_cast<Rank>(random() % layout.size())};
  if (kind == Kind::allgather) return {kind, (1 + size / 3) * layout.size()};
  const Reduction& reduction = layout.is_in_rank_order() && random() % 2 == 0
                                   ? static_cast<const Reduction&>(composition)
                                   : integer_sum;
  return {kind, (1 + size / reduction.element_size) * reduction.element_size, 0, &reduction};
}

TEST(Collectives, AnyCallsOnAnyLayoutGiveTheRightDataAtAnyLoss) {
  for (std::uint64_t seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937_64 random(seed);
    Scenario scenario{
        .places = random_places(random),
        .in_place = random() % 2 == 0,
        .policy = TeamPolicy::from(
            {.bcast = random() % 2 == 0 ? BcastMode::multicast : BcastMode::automatic}),
        .multicast = random() % 4 != 0,
        .loss = std::array{0.0, 0.1, 0.3}[seed % 3],
        .full_queue = random() % 3 == 0 ? 0.2 : 0,
        .longest_pause = std::array<Duration, 3>{0us, 20us, 50ms}[random() % 3],
        .seed = seed};
    const Layout layout(scenario.places);
    while (scenario.calls.size() < 12) scenario.calls.push_back(random_call(random, layout));
    EXPECT_EQ(run_checked(scenario).finished, layout.size());
  }
}

TEST(Collectives, LongCallsGoRoundEveryRingSeveralTimes) {
  for (const auto& places :
       {in_blocks(1, 3, 2), in_blocks(2, 2), separate_nodes(2), separate_nodes(3)}) {
    for (const bool in_place : {false, true}) {
      Scenario scenario{.places = places, .in_place = in_place, .loss = 0.1, .longest_pause = 1ms};
      scenario.policy.bcast_max_size = SIZE_MAX;
      scenario.calls.assign(200, {Kind::broadcast, 8, 1});
      scenario.calls.insert(scenario.calls.end(),
                            {{Kind::allgather, 600'001 * places.size()},
                             {Kind::allreduce, 12 * 131'073, 0, &composition},
                             {Kind::allreduce, 4 * 262'145, 0, &integer_sum}});
      EXPECT_EQ(run_checked(scenario).finished, places.size());
    }
  }
}

TEST(Collectives, ASumOfFloatsHasTheSameBitsEverywhereWhateverTheTimingAndWithoutMulticast) {
  for (const auto& places : {in_blocks(1, 5), in_blocks(1, 20, 7), in_blocks(2, 3),
                             in_blocks(11, 2), separate_nodes(3)}) {
    std::map<std::size_t, Data> first;
    for (std::uint64_t seed = 1; seed <= 4; ++seed) {
      const Outcome outcome =
          run({.places = places,
               .calls = {{Kind::allreduce, 400, 0, &float_sum},
                         {Kind::allreduce, 60'000, 0, &float_sum}},
               .input_of =
                   [](std::size_t, Rank member, std::span<std::byte> input) {
                     for (std::size_t i = 0; i < input.size(); i += sizeof(float))
                       store(&input[i], 1 / (0.1F + static_cast<float>(member * 7 % 5 + i)));
                   },
               .on_result =
                   [&](std::size_t call, Rank, ByteView bytes) {
                     const Data result(bytes.begin(), bytes.end());
                     EXPECT_TRUE(first.try_emplace(call, result).first->second == result)
                         << "seed " << seed;
                   },
               .in_place = seed > 2,
               .multicast = seed % 2 == 0,
               .loss = 0.1,
               .longest_pause = 1ms,
               .seed = seed});
      EXPECT_EQ(outcome.finished, places.size());
    }
  }
}

TEST(Collectives, OneMembersFailureReachesAllOthers) {
  for (const auto& places :
       {in_blocks(1, 3), in_blocks(2, 2), separate_nodes(3), in_blocks(20, 2)}) {
    for (const bool multicast : {false, true}) {
      for (const std::size_t size : {4, 100'000}) {
        const Outcome outcome = run_checked({.places = places,
                                             .calls = {{Kind::allreduce, size, 0, &integer_sum}},
                                             .multicast = multicast,
                                             .victim = places.size() - 1});
        EXPECT_EQ(outcome.failures.size(), places.size());
      }
    }
  }
}

TEST(Collectives, ABarrierCostsOneSendForEachNodeAndAnAllgatherSendsEachByteOnce) {
  EXPECT_EQ(run_checked({.places = in_blocks(16, 4), .calls = {{}}}).sends, 16U);
  constexpr std::size_t data = 16 * 1024;
  EXPECT_EQ(run_checked({.places = in_blocks(8, 2), .calls = {{Kind::allgather, data}}}).bytes,
            data + 8 * 32);
}

TEST(Collectives, OnTheSimulatedWireTheyBeatTheUsualAlgorithmsAt1024Nodes) {
  const auto time_of = [](const Collective& call) {
    const Outcome outcome = run_checked({.places = separate_nodes(1024), .calls = {call}});
    EXPECT_EQ(outcome.finished, 1024U);
    return outcome.time;
  };
  EXPECT_EQ(doubling_allreduce({}, 1024, 8), 10 * 1050ns);
  EXPECT_LT(time_of({Kind::broadcast, 8}), binomial_broadcast({}, 1024, 8));
  EXPECT_LT(time_of({Kind::allreduce, 8, 0, &integer_sum}), doubling_allreduce({}, 1024, 8));
  EXPECT_LT(time_of({Kind::allgather, 8192}),
            std::min(doubling_allgather({}, 1024, 8), ring_allgather({}, 1024, 8)));
}

TEST(Layout, OrdersMembersByNodeAndDomainInTheOrderOfTheirFirst) {
  const Layout layout(std::vector<Place>{{7, 2}, {5, 0}, {7, 1}, {0, 0}, {7, 2}, {0, 0}});
  EXPECT_EQ(std::vector(layout.order().begin(), layout.order().end()),
            (std::vector<Rank>{0, 4, 2, 1, 3, 5}));
  EXPECT_EQ(layout.node_count(), 4U);
  EXPECT_EQ(layout.domains_of(0), (std::vector<std::uint32_t>{0, 2}));
  EXPECT_FALSE(layout.is_in_rank_order());
}

TEST(Tree, ItsSubtreesFollowEachOtherWithoutGaps) {
  for (const std::uint32_t size : {1, 2, 8, 9, 64, 65, 600}) {
    EXPECT_EQ(Tree(size, 0).own().end, size);
    for (std::uint32_t vertex = 0; vertex < size; ++vertex) {
      const Tree tree(size, vertex);
      std::uint32_t next = vertex + 1;
      for (const Tree::Run& child : tree.children()) {
        EXPECT_EQ(std::exchange(next, child.end), child.first);
        EXPECT_EQ(Tree(size, child.first).parent(), vertex);
        EXPECT_EQ(Tree(size, child.first).own().end, child.end);
      }
      EXPECT_EQ(next, tree.own().end);
    }
  }
}

}  // namespace
}  // namespace weft::coll::simulation
