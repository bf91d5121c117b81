#include <chrono>
#include <random>

#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

Settings eager_to_connect(const std::string& lanes, std::uint32_t max_connections) {
  Settings settings = with_lanes(lanes);
  settings.max_connections = max_connections;
  settings.connect_after = 2;
  settings.idle_timeout = std::chrono::milliseconds(8);
  return settings;
}

void talk_until_connected(Cluster& cluster, PeerId from, PeerId to, Lane lane) {
  const std::uint64_t before = cluster[from].statistics().lane(lane).messages;
  cluster.run_until([&] {
    cluster.expect_delivery(from, to, 64);
    return cluster[from].statistics().lane(lane).messages > before;
  });
}

std::uint64_t closed_as_idle(Cluster& cluster, std::size_t ranks) {
  std::uint64_t count = 0;
  for (PeerId rank = 0; rank < ranks; ++rank) {
    count += cluster[rank].statistics().connections_closed;
  }
  return count;
}

TEST(Connections, AreNotMadeForAPeerThatIsHardlyUsed) {
  Cluster cluster(2, with_lanes("ud,rc"));
  for (int i = 0; i < 5; ++i) cluster.expect_delivery(0, 1, 64);
  EXPECT_EQ(cluster[0].statistics().lane(Lane::ud).messages, 5U);
  EXPECT_EQ(cluster[0].statistics().connections_peak, 0U);
  talk_until_connected(cluster, 0, 1, Lane::rc);
}

// Both ends are in this process, so one RC connection counts twice towards the limit. The ends go
// one by one, so rank 0 may for a moment hold both places.
TEST(Connections, GiveWayToABusyPeerOnceTheyAreIdle) {
  Cluster cluster(3, eager_to_connect("ud,rc", 2));
  talk_until_connected(cluster, 0, 1, Lane::rc);
  talk_until_connected(cluster, 0, 2, Lane::rc);
  talk_until_connected(cluster, 1, 0, Lane::rc);
  EXPECT_GE(closed_as_idle(cluster, 3), 2U);
}

TEST(Connections, AtTheLimitLeaveOtherPeersOnDatagrams) {
  Settings settings = eager_to_connect("ud,rc", 2);
  settings.idle_timeout = std::chrono::hours(1);
  Cluster cluster(3, settings);
  talk_until_connected(cluster, 0, 1, Lane::rc);
  for (int i = 0; i < 100; ++i) cluster.expect_delivery(2, 0, i % 10 == 0 ? 50'000 : 64);
  EXPECT_EQ(cluster[2].statistics().lane(Lane::ud).messages, 100U);
}

TEST(Connections, AtTheLimitFailAPeerThatHasNoOtherLane) {
  Settings settings = eager_to_connect("rc", 2);
  settings.idle_timeout = std::chrono::hours(1);
  Cluster cluster(3, settings);
  cluster.expect_delivery(0, 1, 64);
  const Bytes sent(8);
  cluster.send(0, 2, sent, 0);
  EXPECT_EQ(cluster.wait(0, &sent).status, Status::unreachable);
  EXPECT_NE(cluster[0].failure(2).find("FI_WEFT_MAX_CONNECTIONS"), std::string::npos);
}

class Churn : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Lanes, Churn, testing::Values("ud_rc", "ud_xrc"), lane_name);

// Bursts between random pairs make connections open, cross and close under the traffic.
TEST_P(Churn, LosesAndReordersNothing) {
  constexpr std::size_t ranks = 5;
  const int seed = testing::UnitTest::GetInstance()->random_seed();
  SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
  std::mt19937 random(seed);
  Cluster cluster(ranks, eager_to_connect(GetParam(), 2));
  cluster.run_until([&] {
    const PeerId one = random() % ranks;
    const PeerId other = (one + 1 + random() % (ranks - 1)) % ranks;
    std::deque<Bytes> sent;
    std::deque<Bytes> received;
    const auto sender = [&](std::size_t i) { return i % 3 == 0 ? one : other; };
    for (std::size_t i = 0, count = 1 + random() % 60; i < count; ++i) {
      const std::size_t size = random() % 8 == 0 ? random() % 60'000 : random() % 300;
      cluster.receive(one + other - sender(i), sender(i), received.emplace_back(size), 0);
      cluster.send(sender(i), one + other - sender(i), sent.emplace_back(pattern(size, i)), 0);
      if (random() % 2 == 0) cluster.poll();
    }
    for (std::size_t i = 0; i < sent.size(); ++i) {
      EXPECT_EQ(cluster.wait(one + other - sender(i), &received[i]).status, Status::ok);
      EXPECT_EQ(cluster.wait(sender(i), &sent[i]).status, Status::ok);
      EXPECT_TRUE(received[i] == sent[i]);
    }
    // On a fast machine no connection would otherwise ever be idle for long enough.
    const auto quiet_until =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(random() % 6);
    cluster.run_until([&] { return std::chrono::steady_clock::now() >= quiet_until; });
    return HasFailure() || closed_as_idle(cluster, ranks) >= 20;
  });
}

}  // namespace
}  // namespace weft::test
