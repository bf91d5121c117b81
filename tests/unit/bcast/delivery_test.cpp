#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/unit/bcast/expectations.hpp"
#include "tests/unit/bcast/scaling.hpp"

namespace weft::bcast::simulation {
namespace {

using namespace std::chrono_literals;

std::uint64_t total_repairs(const Outcome& outcome) {
  std::uint64_t repairs = 0;
  for (const MemberOutcome& member : outcome.members) repairs += member.repairs;
  return repairs;
}

bool is_multicast_data(const Transmission& sent) {
  return sent.multicast && sent.packet.kind == Kind::data;
}

/// One broadcast of five fragments from member 6, after which everyone computes for an hour.
Scenario then_an_hour_of_computing() {
  return {.nodes = in_blocks(12),
          .steps = {{6, 5 * max_fragment_size}},
          .pause = [](Rank, std::size_t step) { return step == 1 ? 1h : 0h; }};
}

void expect_done_within_a_second(const Outcome& outcome) {
  for (const MemberOutcome& member : outcome.members) {
    EXPECT_LT(member.last_completion, Time{} + 1s);
  }
}

Scenario random_scenario(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](auto... choices) {
    return std::array{choices...}[random() % sizeof...(choices)];
  };
  Scenario scenario{.nodes = std::vector<std::uint64_t>(2 + random() % 24),
                    .seed = seed,
                    .jitter = pick(0us, 10us, 500us, 50'000us),
                    .loss = pick(0.0, 0.01, 0.1, 0.3),
                    .duplication = pick(0.0, 0.1),
                    .full_queue = pick(0.0, 0.0, 0.3)};
  const std::size_t node_count = 1 + random() % scenario.nodes.size();
  for (std::uint64_t& node : scenario.nodes) node = random() % node_count;
  scenario.nodes.back() = node_count;  // At least two nodes.
  for (std::size_t count = random() % 30; count > 0; --count) {
    scenario.steps.push_back({static_cast<Rank>(random() % scenario.nodes.size()),
                              random() % pick(2U, 200U, 2000U, 8000U)});
  }
  scenario.pause = [random, longest = pick(1U, 300U, 900'000U)](Rank, std::size_t) mutable {
    return std::chrono::microseconds(random() % longest);
  };
  scenario.options = [](Rank rank) {  // Small fragments, so that the window turns over.
    return MemberOptions{.agreement = {.own = {.fragment_size = 64 + rank}}};
  };
  return scenario;
}

TEST(Delivery, EveryMemberGetsTheRootsBytesWhateverTheFabricDoes) {
  const auto first = static_cast<std::uint64_t>(testing::UnitTest::GetInstance()->random_seed());
  for (std::uint64_t i = 0; i < 150 && !HasFailure(); ++i) {
    expect_delivery(random_scenario(first * 1000 + i));
  }
}

TEST(Delivery, RotatingRootsDeliverAtEveryRateOfLoss) {
  for (const double loss : {0.0, 0.01, 0.1, 0.3}) {
    const Outcome outcome =
        expect_delivery({.nodes = in_blocks(9, 2), .steps = rotating(300, 18, 5000), .loss = loss});
    EXPECT_EQ(total_repairs(outcome) > 0, loss > 0);
  }
}

TEST(Delivery, TheFirstAMiddleOrTheLastFragmentIsRepairedAfterTheRootMovedOn) {
  for (const Sequence lost : {0, 2, 4}) {
    Scenario scenario = then_an_hour_of_computing();
    scenario.drop = [=](const Transmission& sent) {
      return is_multicast_data(sent) && sent.packet.sequence == lost && sent.to == 10;
    };
    const Outcome outcome = expect_delivery(scenario);
    EXPECT_EQ(total_repairs(outcome), 1U);
    expect_done_within_a_second(outcome);
  }
}

TEST(Delivery, ALostRepairIsSentAgain) {
  Scenario scenario = then_an_hour_of_computing();
  int repairs_to_drop = 3;
  scenario.drop = [&](const Transmission& sent) {
    if (sent.packet.flags.repair) return repairs_to_drop > 0 && repairs_to_drop-- > 0;
    return is_multicast_data(sent) && sent.packet.flags.last;
  };
  expect_done_within_a_second(expect_delivery(scenario));
  EXPECT_EQ(repairs_to_drop, 0);
}

TEST(Delivery, TheTreeDeliversWhenMulticastStopsAfterTheProbe) {
  Scenario scenario = then_an_hour_of_computing();
  scenario.steps = {{6, 600 * max_fragment_size}};
  scenario.drop = [](const Transmission& sent) {
    return sent.multicast && sent.packet.kind != Kind::probe;
  };
  const Outcome outcome = expect_delivery(scenario);
  expect_done_within_a_second(outcome);
  EXPECT_EQ(total_repairs(outcome), 600U * 11);
  EXPECT_EQ(outcome.members[6].repairs, 600U) << "the root serves only its one neighbour";
}

TEST(Delivery, ARootThatLeavesAtOnceStillRepairs) {
  expect_done_within_a_second(
      expect_delivery({.nodes = in_blocks(6, 2), .steps = {{7, 100}}, .drop = is_multicast_data}));
}

TEST(Delivery, AVerySlowMemberHoldsTheRootBackToOneWindow) {
  const Outcome outcome = expect_delivery({
      .nodes = in_blocks(6),
      .steps = std::vector<Step>(2000, {5, 100}),
      .pause = [](Rank rank, std::size_t) { return rank == 0 ? 1s : 0s; },
  });
  EXPECT_EQ(outcome.longest_lead, window_size);
  EXPECT_EQ(total_repairs(outcome), 0U);
}

TEST(Delivery, AnotherSizeThanTheRootsIsAnErrorForThatCallAlone) {
  for (const std::size_t size : {10, 9000}) {
    const Outcome outcome = run({.nodes = in_blocks(3),
                                 .steps = rotating(2, 3, 5000),
                                 .deviate = [=](Rank rank, std::size_t step) {
                                   return Step{Rank(step), rank == 2 && step == 0 ? size : 5000};
                                 }});
    EXPECT_EQ(outcome.members[2].statuses, (std::vector{Status::truncated, Status::ok}));
    EXPECT_EQ(outcome.members[2].wrong_buffers, 0U);
  }
}

TEST(Delivery, NamingTheWrongRootIsAnError) {
  const Outcome outcome =
      run({.nodes = in_blocks(3), .steps = {{0, 8}}, .deviate = [](Rank rank, std::size_t) {
             return Step{rank == 2 ? 1U : 0U, 8};
           }});
  EXPECT_EQ(outcome.members[2].statuses, std::vector{Status::invalid_argument});
}

TEST(Delivery, AMemberThatLeavesEarlyFailsTheGroupRatherThanBlockIt) {
  const Outcome outcome = run({.nodes = in_blocks(7),
                               .steps = std::vector<Step>(1000, {0, 8}),
                               .deviate = [](Rank rank, std::size_t step) -> std::optional<Step> {
                                 if (rank == 1 && step == 5) return std::nullopt;
                                 return Step{0, 8};
                               }});
  EXPECT_EQ(outcome.members[0].statuses.back(), Status::peer_failed);
  EXPECT_TRUE(outcome.members[0].cause.starts_with("member 1 left the group"));
}

TEST(Delivery, ADeadMemberFailsEveryoneElsesBroadcastsAndIsNamed) {
  const Outcome outcome =
      run({.nodes = in_blocks(7, 2), .steps = rotating(30, 14, 8), .victim = 10, .fatal_step = 4});
  for (const MemberOutcome& member : outcome.members) {
    if (&member == &outcome.members[10]) continue;
    ASSERT_EQ(member.statuses.size(), 30U);
    EXPECT_EQ(member.statuses.back(), Status::peer_failed);
    EXPECT_TRUE(member.cause.starts_with("member 10 is gone")) << member.cause;
    EXPECT_TRUE(member.finished);
  }
}

TEST(Cost, ALosslessBroadcastToSixteenNodesTakesLittleMoreThanOneSend) {
  const Outcome outcome = expect_delivery({
      .nodes = in_blocks(16),
      .steps = rotating(2000, 16, 1024),
      .jitter = 2ms,
  });
  EXPECT_LT(outcome.multicasts, 2020U);
  EXPECT_LT(outcome.reliable, 600U);
}

TEST(Cost, TheRootsPacketsAndBytesStayFlatFrom16To4096Nodes) {
  for (const double loss : {0.0, 0.001}) {
    const RootCost small = multicast_cost(16, loss, 200);
    const RootCost large = multicast_cost(4096, loss, 200);
    EXPECT_LT(small.packets_sent, 1.25);
    EXPECT_LT(large.packets_sent, 1.15 * small.packets_sent);
    EXPECT_LT(large.bytes_sent, 1.15 * small.bytes_sent);
    EXPECT_LT(large.packets_received, 0.25);
  }
}

}  // namespace
}  // namespace weft::bcast::simulation
