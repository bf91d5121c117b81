#include <gtest/gtest.h>

#include "tests/unit/bcast/expectations.hpp"

namespace weft::bcast::simulation {
namespace {

Scenario seven_nodes() { return {.nodes = in_blocks(7, 2), .steps = rotating(40, 14, 30'000)}; }

void expect_cause_everywhere(const Outcome& outcome, const std::string& cause) {
  for (const MemberOutcome& member : outcome.members) EXPECT_EQ(member.cause, cause);
}

TEST(Agreement, OneFailedJoinSendsAllMembersToTheTreeWithItsCause) {
  for (const Rank unlucky : {0, 2, 12}) {
    Scenario scenario = seven_nodes();
    scenario.options = [=](Rank rank) {
      return MemberOptions{.agreement = {.own = {.veto = rank == unlucky ? "no join" : ""}}};
    };
    const Outcome outcome = expect_delivery(scenario, GroupState::tree);
    expect_cause_everywhere(outcome, "no join");
    EXPECT_EQ(outcome.multicasts, 0U);
  }
}

TEST(Agreement, AFabricThatDropsAllMulticastSendsAllMembersToTheTree) {
  Scenario scenario = seven_nodes();
  scenario.drop = [](const Transmission& sent) { return sent.multicast; };
  expect_cause_everywhere(expect_delivery(scenario, GroupState::tree),
                          AgreementOptions{}.veto_if_unprobed);
}

TEST(Agreement, TheOneLeaderThatHearsNothingIsNamed) {
  Scenario scenario = seven_nodes();
  scenario.drop = [](const Transmission& sent) { return sent.multicast && sent.to == 12; };
  scenario.options = [](Rank rank) {
    return MemberOptions{.agreement = {.veto_if_unprobed = "deaf " + std::to_string(rank)}};
  };
  expect_cause_everywhere(expect_delivery(scenario, GroupState::tree), "deaf 12");
}

TEST(Agreement, AGroupThatRequiresMulticastFailsEverywhereWithTheCause) {
  Scenario scenario = seven_nodes();
  scenario.options = [](Rank rank) {
    return MemberOptions{.agreement = {.own = {.veto = rank == 4 ? "no join" : ""}},
                         .require_multicast = true};
  };
  const Outcome outcome = run(scenario);
  expect_cause_everywhere(outcome, "no join");
  for (const MemberOutcome& member : outcome.members) {
    EXPECT_EQ(member.statuses, std::vector(40, Status::unreachable));
    EXPECT_TRUE(member.finished);
  }
}

TEST(Agreement, HeavyLossIsNotTakenForAFabricWithoutMulticast) {
  expect_delivery({.nodes = in_blocks(200), .steps = {{3, 1}}, .loss = 0.6});
}

TEST(Agreement, MembersOfOneNodeNeedNoMulticast) {
  for (const std::size_t members : {1, 9}) {
    const Outcome outcome = expect_delivery(
        {.nodes = in_blocks(1, members), .steps = rotating(300, members, 5000)}, GroupState::tree);
    expect_cause_everywhere(outcome, "");
    EXPECT_EQ(outcome.multicasts + outcome.reliable, 0U);
  }
}

TEST(Agreement, FragmentsFitTheSmallestMtu) {
  Scenario scenario = seven_nodes();
  scenario.options = [](Rank rank) {
    return MemberOptions{.agreement = {.own = {.fragment_size = rank == 10 ? 972U : 4044U}}};
  };
  std::size_t largest = 0;
  scenario.drop = [&](const Transmission& sent) {
    largest = std::max(largest, sent.packet.payload.size());
    return false;
  };
  expect_delivery(scenario);
  EXPECT_EQ(largest, 972U);
}

}  // namespace
}  // namespace weft::bcast::simulation
