#include "core/lane/deferral.hpp"

#include <gtest/gtest.h>

namespace weft::lane {
namespace {

using namespace std::chrono_literals;

struct Deferrals : testing::Test {
  void send_each_millisecond(Duration length, std::size_t peers = 100) {
    for (const Time end = now + length; now < end;) {
      deferral.on_frame_sent();
      deferral.on_time(now += 1ms, peers);
    }
  }

  Deferral deferral;
  Time now{1h};
};

TEST_F(Deferrals, TimersWaitUntilTheFramesStopAndAcknowledgementsComeFirst) {
  send_each_millisecond(1s);
  const Time deadline = now - 500ms;
  EXPECT_NEAR((deferral.of_acknowledgement(deadline) - now) / 1.0ms, 16, 0.1);
  EXPECT_NEAR((deferral.of_probe(deadline) - now) / 1.0ms, 32, 0.1);
  EXPECT_EQ(deferral.of_probe(never), never);
}

TEST_F(Deferrals, AProcessThatNeverStopsStillProbesWithinFourSeconds) {
  const Time deadline = now;
  send_each_millisecond(10s);
  EXPECT_EQ(deferral.of_probe(deadline), deadline + 4s);
}

TEST_F(Deferrals, NothingWaitsAmongFewPeersOrForAWhileAfterALoss) {
  send_each_millisecond(1s, Deferral::fewest_peers - 1);
  EXPECT_EQ(deferral.of_probe(now), now);
  deferral.on_loss();
  send_each_millisecond(9s);
  EXPECT_EQ(deferral.of_probe(now), now);
  send_each_millisecond(2s);
  EXPECT_GT(deferral.of_probe(now), now);
}

}  // namespace
}  // namespace weft::lane
