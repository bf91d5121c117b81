#pragma once

#include <gtest/gtest.h>

#include "tests/unit/bcast/simulator.hpp"

namespace weft::bcast::simulation {

/// Runs the scenario. Every member must get every root's bytes, end in `state` and be let go.
inline Outcome expect_delivery(const Scenario& scenario, GroupState state = GroupState::multicast) {
  Outcome outcome = run(scenario);
  EXPECT_EQ(outcome.rejected, 0U);
  for (const MemberOutcome& member : outcome.members) {
    SCOPED_TRACE(testing::Message() << "seed " << scenario.seed << ", member "
                                    << &member - outcome.members.data() << ": " << member.cause);
    EXPECT_EQ(member.state, state);
    EXPECT_TRUE(member.statuses == std::vector(scenario.steps.size(), Status::ok))
        << member.statuses.size() << " completions";
    EXPECT_EQ(member.wrong_buffers, 0U);
    EXPECT_TRUE(member.finished);
    if (testing::Test::HasFailure()) break;
  }
  return outcome;
}

}  // namespace weft::bcast::simulation
