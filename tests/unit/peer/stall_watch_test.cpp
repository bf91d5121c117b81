#include "core/peer/stall_watch.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace weft::peer {
namespace {

using namespace std::chrono_literals;

constexpr Duration patience = 60s;

class Stalls : public testing::Test {
 protected:
  Stalls() { watch_.check(facts_, now_, patience); }

  StallWatch::Action step(Duration time = StallWatch::period) {
    const StallWatch::Action action = watch_.check(facts_, now_ += time, patience);
    if (action == StallWatch::Action::probe) {
      watch_.on_probe(++facts_.posted);
      facts_.awaits_completion = true;
    }
    return action;
  }

  /// The milliseconds at which probes go out.
  std::vector<int> stand_still(Duration time) {
    std::vector<int> probes;
    for (int check = 1; check <= time / StallWatch::period; ++check) {
      if (step() == StallWatch::Action::probe) probes.push_back(check * StallWatch::period / 1ms);
    }
    return probes;
  }

  StallWatch::Action complete() {
    facts_ = {.posted = facts_.posted, .completed = facts_.posted};
    return step();
  }

  StallWatch watch_;
  StallWatch::Facts facts_;
  Time now_;
};

TEST_F(Stalls, FlowingTrafficDrawsNoProbe) {
  for (int i = 0; i < 1000; ++i) {
    ++facts_.posted;
    ASSERT_EQ(step(), StallWatch::Action::none);
  }
}

TEST_F(Stalls, AQuietTailIsProbedOnceAndThenLeftAlone) {
  facts_.posted = 3;
  EXPECT_EQ(stand_still(8ms), std::vector{8});
  EXPECT_EQ(complete(), StallWatch::Action::none);
  EXPECT_TRUE(stand_still(5s).empty());
}

TEST_F(Stalls, ReadsThatWaitTheirTurnOnABusyLinkAreNoLoss) {
  // 128 processes with 256 reads of 1 MiB each keep a link of 200 Gb/s busy for 1.4 s.
  const Duration backlog = StallWatch::time_to_read(256 << 20, 200, 128);
  for (const auto& [wait, verdict] : {std::pair(1400ms, StallWatch::Action::none),
                                      std::pair(4000ms, StallWatch::Action::leave)}) {
    ++facts_.posted;
    facts_.awaits_completion = true;
    facts_.backlog = backlog;
    stand_still(wait);
    EXPECT_EQ(complete(), verdict);
  }
}

TEST_F(Stalls, SlowAcknowledgementsOfProbesDrawNoMoreProbes) {
  facts_.posted = 1;
  ASSERT_EQ(stand_still(30ms).size(), 3U);
  facts_.completed = 2;
  EXPECT_TRUE(stand_still(5s).empty());
  EXPECT_EQ(complete(), StallWatch::Action::none);
}

TEST_F(Stalls, ProbesThinOutAndTheConnectionIsLeftOnceItMovesAgain) {
  facts_ = {.posted = 1, .awaits_completion = true};
  EXPECT_EQ(stand_still(5s), (std::vector{4, 8, 16, 32, 64, 128, 256, 512}));
  EXPECT_EQ(complete(), StallWatch::Action::leave);
  EXPECT_EQ(step(), StallWatch::Action::none);
}

TEST_F(Stalls, AQueueThatNeitherMovesNorFailsIsGivenUp) {
  facts_ = {.posted = 1, .awaits_completion = true};
  stand_still(patience - 2 * StallWatch::period);
  EXPECT_EQ(step(), StallWatch::Action::none);
  EXPECT_EQ(step(), StallWatch::Action::give_up);
}

TEST_F(Stalls, ButNotBeforeAProbeHasFoundRoom) {
  facts_.posted = 1;
  for (int check = 0; check < 2 * patience / StallWatch::period; ++check) {
    ASSERT_NE(watch_.check(facts_, now_ += StallWatch::period, patience),
              StallWatch::Action::give_up);
  }
  EXPECT_EQ(stand_still(patience), std::vector{4});
  EXPECT_EQ(step(), StallWatch::Action::give_up);
}

TEST_F(Stalls, ALongReadIsNoStall) {
  facts_ = {.posted = 1, .awaits_completion = true, .has_long_read = true};
  EXPECT_TRUE(stand_still(5s).empty());
  EXPECT_EQ(complete(), StallWatch::Action::none);
}

TEST_F(Stalls, NorIsTimeInWhichTheProcessWasSuspended) {
  facts_ = {.posted = 1, .awaits_completion = true};
  step(1h);
  EXPECT_EQ(complete(), StallWatch::Action::none);
}

}  // namespace
}  // namespace weft::peer
