#include <poll.h>

#include <thread>

#include "tests/unit/msg/cluster.hpp"
#include "tests/waiting.hpp"

namespace weft::test {
namespace {

class Messages : public OnEachLane {};
INSTANTIATE_TEST_SUITE_P(Lanes, Messages, each_lane(), lane_name);

constexpr std::size_t eager_size = 9000;
constexpr std::size_t rendezvous_size = 300'001;

TEST_P(Messages, ArriveWholeAtEverySize) {
  Cluster cluster(2, settings());
  for (std::size_t power = 1; power <= 1 << 20; power *= 4) {
    for (const std::size_t size : {power - 1, power, power + 1}) {
      cluster.expect_delivery(0, 1, size);
      cluster.expect_delivery(1, 0, size);
    }
  }
  for (std::size_t size = 3950; size < 4100; size += 3) cluster.expect_delivery(0, 1, size);
  for (std::size_t size = 8150; size < 8330; size += 3) cluster.expect_delivery(0, 1, size);
}

TEST_P(Messages, OneThatIsSentNowKeepsItsPlaceAndIsNotReported) {
  Cluster cluster(2, settings());
  const Bytes earlier = pattern(eager_size, 1);
  const Bytes later = pattern(500, 2);
  EXPECT_FALSE(cluster[0].send_now(1, later.data(), later.size(), 7, 0)) << "there is no lane yet";
  cluster.send(0, 1, earlier, 7);
  cluster.run_until([&] { return cluster[0].send_now(1, later.data(), later.size(), 7, 5); });
  EXPECT_FALSE(cluster[0].send_now(1, earlier.data(), earlier.size(), 7, 0));
  for (const Bytes* sent : {&earlier, &later}) {
    Bytes received(sent->size());
    cluster.receive(1, 0, received, 7);
    EXPECT_EQ(cluster.wait(1, &received).status, Status::ok);
    EXPECT_TRUE(received == *sent);
  }
  cluster.wait(0, &earlier);
  EXPECT_TRUE(cluster.rank(0).completions.empty());
}

TEST(SharedMemory, AnExchangeTakesThePoolBetweenNearCoresAndASingleCopyBetweenFarOnes) {
  for (const bool is_near : {true, false}) {
    Settings settings = with_lanes("shm");
    settings.single_copy_cost = is_near ? 1'000'000'000 : 0;
    Cluster cluster(2, settings);
    cluster.expect_delivery(0, 1, 8);
    const Bytes sent = pattern(rendezvous_size, 3);
    std::array<Bytes, 2> received = {Bytes(sent.size()), Bytes(sent.size())};
    for (const PeerId rank : {0, 1}) cluster.receive(rank, 1 - rank, received.at(rank), 7);
    for (const PeerId rank : {0, 1}) cluster.send(rank, 1 - rank, sent, 7);
    for (const PeerId rank : {0, 1}) {
      cluster.wait(rank, &received.at(rank));
      cluster.wait(rank, &sent);
      EXPECT_TRUE(received.at(rank) == sent);
      EXPECT_EQ(cluster[rank].statistics().zero_copy_bytes, is_near ? 0 : sent.size());
    }
  }
}

TEST_P(Messages, AreCountedOnTheLaneThatCarriedThem) {
  Cluster cluster(2, settings());
  for (int i = 0; i < 100; ++i) cluster.expect_delivery(0, 1, i % 10 == 0 ? 100'000 : 10);
  const Statistics statistics = cluster[0].statistics();
  Traffic total;
  for (const Lane lane : all_lanes) {
    if (!settings().lanes[lane]) {
      EXPECT_EQ(statistics.lane(lane).messages, 0U) << to_string(lane);
    }
    total.messages += statistics.lane(lane).messages;
    total.bytes += statistics.lane(lane).bytes;
  }
  EXPECT_EQ(total.messages, 100U);
  EXPECT_EQ(total.bytes, 10 * 100'000U + 90 * 10);
}

TEST_P(Messages, LargeOnesMoveWithoutCopiesWhereALaneAllows) {
  if (std::string(GetParam()) == "ud") return;
  Cluster cluster(2, settings());
  cluster.run_until([&] {
    cluster.expect_delivery(0, 1, rendezvous_size);
    return cluster[1].statistics().zero_copy_bytes >= rendezvous_size;
  });
}

TEST_P(Messages, OfMixedSizesMatchInOrderWhetherOrNotTheyWereExpected) {
  Cluster cluster(2, settings());
  const std::vector<std::size_t> sizes = {0, rendezvous_size, 8, eager_size, 200, 40'000, 1};
  std::deque<Bytes> sent;
  std::deque<Bytes> received;
  for (std::size_t i = 0; i < 140; ++i) {
    cluster.send(0, 1, sent.emplace_back(pattern(sizes[i % sizes.size()], i)), i % 3);
    if (i == 70) cluster.wait(0, &sent[i]);
  }
  for (const Bytes& message : sent) {
    cluster.receive(1, any_peer, received.emplace_back(message.size()), 0, ~0ULL);
    cluster.poll();
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    EXPECT_EQ(cluster.wait(1, &received[i]).tag, i % 3);
    ASSERT_TRUE(received[i] == sent[i]) << "message " << i;
  }
}

Settings preferring_single_copy() {
  Settings settings = with_lanes("shm");
  settings.single_copy_cost = 0;
  return settings;
}

// Every send ends before any receive is posted.
void expect_buffering_in_order(Cluster& cluster) {
  std::deque<Bytes> sent;
  for (std::size_t i = 0; i != 20; ++i) {
    cluster.send(0, 1, sent.emplace_back(pattern(i % 2 == 0 ? eager_size : 8, i)), 7);
  }
  for (const Bytes& message : sent) EXPECT_EQ(cluster.wait(0, &message).status, Status::ok);
  for (const Bytes& message : sent) {
    Bytes received(message.size());
    cluster.receive(1, 0, received, 7);
    EXPECT_EQ(cluster.wait(1, &received).status, Status::ok);
    EXPECT_TRUE(received == message);
  }
}

TEST(SingleCopy, OfAnEagerMessageDoesNotWaitForItsReceive) {
  Cluster cluster(2, preferring_single_copy());
  cluster.expect_delivery(0, 1, 8);
  cluster.expect_delivery(0, 1, eager_size);
  EXPECT_EQ(cluster[1].statistics().zero_copy_bytes, eager_size);
  expect_buffering_in_order(cluster);
  EXPECT_EQ(cluster[1].statistics().zero_copy_bytes, 11 * eager_size);
  EXPECT_EQ(cluster[0].statistics().lane(Lane::shm).bytes, 11 * (eager_size + 8));
}

TEST(SingleCopy, IsNotAskedOfAReceiverThatCannotMakeIt) {
  std::vector<Settings> settings(2, preferring_single_copy());
  settings[1].single_copy = false;
  Cluster cluster(settings);
  cluster.expect_delivery(0, 1, 8);
  expect_buffering_in_order(cluster);
}

TEST_P(Messages, ReachTheirOwnSender) {
  Cluster cluster(1, settings());
  for (const std::size_t size : {std::size_t{0}, eager_size, rendezvous_size}) {
    cluster.expect_delivery(0, 0, size);
  }
  EXPECT_EQ(cluster[0].statistics().self.messages, 3U);
}

TEST_P(Messages, AreGatheredAndScattered) {
  Cluster cluster(2, settings());
  for (const std::size_t size : {std::size_t{100}, eager_size, rendezvous_size}) {
    Bytes sent = pattern(size, 1);
    Bytes received(size);
    const std::array<iovec, 3> from = {{{&sent[0], 7}, {nullptr, 0}, {&sent[7], size - 7}}};
    const std::array<iovec, 2> into = {{{&received[0], size - 9}, {&received[size - 9], 9}}};
    ASSERT_EQ(cluster[1].receive({.segments = into, .context = &received}), Status::ok);
    ASSERT_EQ(cluster[0].send({.peer = 1, .segments = from, .context = &sent}), Status::ok);
    EXPECT_EQ(cluster.wait(1, &received).operation, Operation::receive);
    EXPECT_EQ(cluster.wait(0, &sent).operation, Operation::send);
    EXPECT_TRUE(received == sent);
  }
}

TEST_P(Messages, TooLongForTheirReceiveAreTruncated) {
  Cluster cluster(2, settings());
  for (const std::size_t size : {std::size_t{100}, eager_size, rendezvous_size}) {
    for (const std::size_t room : {std::size_t{0}, size / 2}) {
      const Bytes sent = pattern(size, 2);
      Bytes received(room);
      cluster.receive(1, 0, received, 5);
      cluster.send(0, 1, sent, 5);
      const Completion completion = cluster.wait(1, &received);
      EXPECT_EQ(completion.status, Status::truncated);
      EXPECT_EQ(completion.length, room);
      EXPECT_EQ(completion.overflow, size - room);
      EXPECT_TRUE(std::equal(received.begin(), received.end(), sent.begin()));
      EXPECT_EQ(cluster.wait(0, &sent).status, Status::ok);
    }
  }
}

Completion peek_until_found(Cluster& cluster, Bytes& context, std::uint64_t tag, Flags flags) {
  Completion found;
  cluster.run_until([&] {
    cluster.receive(1, 0, context, tag, 0, Flags::peek | flags);
    found = cluster.wait(1, &context);
    return found.status != Status::not_found;
  });
  return found;
}

TEST_P(Messages, CanBePeekedAtClaimedAndDiscarded) {
  Cluster cluster(2, settings());
  for (const std::size_t size : {std::size_t{10}, rendezvous_size}) {
    const std::array<Bytes, 3> sent = {pattern(size, 1), pattern(size, 2), pattern(size, 3)};
    for (const Bytes& message : sent) cluster.send(0, 1, message, 9);
    Bytes claimed(size);
    Bytes next(size);
    EXPECT_EQ(peek_until_found(cluster, claimed, 9, Flags::none).length, size);
    EXPECT_EQ(peek_until_found(cluster, claimed, 9, Flags::claim).data, 100U);
    peek_until_found(cluster, next, 9, Flags::discard);
    cluster.receive(1, 0, next, 9);
    cluster.receive(1, any_peer, claimed, 0, 0, Flags::claim);
    EXPECT_EQ(cluster.wait(1, &claimed).tag, 9U);
    EXPECT_EQ(cluster.wait(1, &next).status, Status::ok);
    EXPECT_TRUE(claimed == sent[0]);
    EXPECT_TRUE(next == sent[2]);
    for (const Bytes& message : sent) EXPECT_EQ(cluster.wait(0, &message).status, Status::ok);
  }
}

TEST_P(Messages, PassACancelledReceiveBy) {
  Cluster cluster(2, settings());
  Bytes cancelled(8);
  cluster.receive(1, 0, cancelled, 7);
  EXPECT_EQ(cluster[1].cancel(&cancelled), Status::ok);
  EXPECT_EQ(cluster.wait(1, &cancelled).status, Status::cancelled);
  EXPECT_EQ(cluster[1].cancel(&cancelled), Status::not_found);
  cluster.expect_delivery(0, 1, 8, 7);
  EXPECT_EQ(cancelled, Bytes(8));
}

TEST_P(Messages, ShareAMultiReceiveBufferWhichTheLastToFinishReleases) {
  Cluster cluster(2, settings());
  const std::array<Bytes, 3> sent = {pattern(rendezvous_size, 1), pattern(10, 2), pattern(20, 3)};
  Bytes buffer(rendezvous_size + 30 + 15);
  cluster[1].set_multi_receive_minimum(16);
  cluster.receive(1, any_peer, buffer, 0, 0, Flags::multi_receive);
  for (const Bytes& message : sent) cluster.send(0, 1, message, 0);
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const Completion completion = cluster.wait(1, &buffer);
    const auto* start = static_cast<std::uint8_t*>(completion.buffer);
    EXPECT_EQ(std::count(sent.begin(), sent.end(), Bytes(start, start + completion.length)), 1);
    EXPECT_EQ(completion.released, i == sent.size() - 1);
  }
}

TEST_P(Messages, WaitAtTheSenderOnceTheReceiverHoldsTooMuch) {
  Settings tight = settings();
  tight.unexpected_limit = 100'000;
  Cluster cluster(2, tight);
  const Bytes sent = pattern(eager_size, 4);
  Bytes nothing;
  for (int i = 0; i < 200; ++i) {
    cluster.send(0, 1, sent, 1);
    cluster.expect_delivery(0, 1, 0, 2);
    cluster.expect_delivery(1, 0, 0, 2);
  }
  EXPECT_LT(cluster[1].statistics().unexpected_bytes_peak, 150'000U);
  for (int i = 0; i < 200; ++i) {
    Bytes received(eager_size);
    cluster.receive(1, 0, received, 1);
    cluster.wait(1, &received);
    ASSERT_TRUE(received == sent);
    EXPECT_EQ(cluster.wait(0, &sent).status, Status::ok);
  }
}

TEST_P(Messages, InjectedJustBeforeClosingAreDelivered) {
  Cluster cluster(2, settings());
  for (std::uint64_t i = 0; i < 500; ++i) {
    ASSERT_EQ(cluster[0].inject(1, &i, sizeof i, 3, i), Status::ok);
  }
  cluster.rank(0).endpoint.reset();
  for (std::uint64_t i = 0; i < 500; ++i) {
    Bytes received(8);
    cluster.receive(1, 0, received, 3);
    ASSERT_EQ(cluster.wait(1, &received).data, i);
  }
  Bytes never(8);
  cluster.receive(1, 0, never, 3);
  EXPECT_EQ(cluster.wait(1, &never).status, Status::peer_failed);
  EXPECT_NE(cluster[1].failure(0).find("closed its endpoint"), std::string::npos);
}

TEST_P(Messages, WakeAReceiverThatSleepsWhileTheSenderMakesNoCall) {
  Cluster cluster(2, settings());
  for (const std::size_t size : {std::size_t{8}, rendezvous_size, std::size_t{8}}) {
    const Bytes sent = pattern(size, 5);
    Bytes received(size);
    cluster.receive(1, 0, received, 1);
    ASSERT_TRUE(cluster[1].prepare_wait());
    pollfd wake_up{cluster[1].wait_descriptor(), POLLIN, 0};
    ASSERT_EQ(::poll(&wake_up, 1, 20), 0);
    cluster.send(0, 1, sent, 1);
    ASSERT_EQ(::poll(&wake_up, 1, 60'000), 1);
    EXPECT_FALSE(cluster[1].prepare_wait());
    cluster.wait(1, &received);
    cluster.wait(0, &sent);
    EXPECT_TRUE(received == sent);
  }
}

TEST_P(Messages, AreFetchedByAReceiverThatLeftAfterPollingForLong) {
  Cluster cluster(2, settings());
  cluster.expect_delivery(0, 1, 8);
  // Long enough for both to have put off the service thread's check several times.
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(60);
  cluster.run_until([&] { return std::chrono::steady_clock::now() >= until; });

  const Bytes sent = pattern(rendezvous_size, 6);
  Bytes received(sent.size());
  cluster.receive(1, 0, received, 1);
  ASSERT_TRUE(cluster[0].prepare_wait());
  cluster.send(0, 1, sent, 1);
  ASSERT_TRUE(becomes_readable(cluster[0].wait_descriptor()));
  EXPECT_EQ(cluster.wait(0, &sent).status, Status::ok);
  cluster.wait(1, &received);
  EXPECT_TRUE(received == sent);
}

TEST_P(Messages, FromSeveralThreadsKeepEachThreadsOrder) {
  constexpr std::uint64_t threads = 3;
  constexpr std::uint64_t each = 300;
  Cluster cluster(2, settings(), true);
  std::vector<std::jthread> senders;
  senders.reserve(threads);
  for (std::uint64_t tag = 0; tag < threads; ++tag) {
    senders.emplace_back([&cluster, tag] {
      for (std::uint64_t i = 0; i < each; ++i) {
        EXPECT_EQ(cluster[0].inject(1, &i, sizeof i, tag, i), Status::ok);
        cluster[0].poll({});
      }
    });
  }
  std::array<std::uint64_t, threads> next{};
  for (std::uint64_t i = 0; i < threads * each; ++i) {
    Bytes received(8);
    cluster.receive(1, any_peer, received, 0, ~0ULL);
    const Completion completion = cluster.wait(1, &received);
    ASSERT_EQ(completion.data, next.at(completion.tag)++);
  }
}

TEST(Endpoints, RefuseCallsThatMakeNoSense) {
  Cluster cluster(2, with_lanes("shm"));
  const Bytes large(max_inject_size + 1);
  const std::array<iovec, max_segments + 1> many{};
  EXPECT_EQ(cluster[0].send({.peer = 2}), Status::invalid_argument);
  EXPECT_EQ(cluster[0].send({.peer = 1, .segments = many}), Status::invalid_argument);
  EXPECT_EQ(cluster[0].inject(1, large.data(), large.size(), 0, 0), Status::too_large);
  EXPECT_EQ(cluster[0].receive({.peer = 2}), Status::invalid_argument);
  EXPECT_EQ(cluster[0].receive({.flags = Flags::claim}), Status::not_found);
  EXPECT_EQ(Endpoint::open({}).error().status, Status::invalid_argument);
}

TEST(Endpoints, SayWhyAPeerCannotBeReached) {
  Settings elsewhere = with_lanes("shm");
  elsewhere.node_id = "another node";
  Cluster cluster({with_lanes("shm"), elsewhere, with_lanes("ud"), with_lanes("rc")});
  const auto failure = [&](PeerId from, PeerId to) {
    const Bytes sent(8);
    cluster.send(from, to, sent, 0);
    EXPECT_EQ(cluster.wait(from, &sent).status, Status::unreachable);
    EXPECT_EQ(cluster[from].inject(to, nullptr, 0, 0, 0), Status::unreachable);
    return cluster[from].failure(to);
  };
  EXPECT_NE(failure(0, 1).find("FI_WEFT_LANES has only shm"), std::string::npos);
  EXPECT_NE(failure(2, 1).find("it has no RDMA port"), std::string::npos);
  EXPECT_NE(failure(2, 3).find("it has the lanes rc and this process ud"), std::string::npos);
}

TEST(Endpoints, FollowAnIndexThatIsRemovedAndUsedAgain) {
  Cluster cluster(3, with_lanes("shm"));
  cluster.expect_delivery(0, 1, 8);
  ASSERT_TRUE(cluster.addresses().remove(1));
  EXPECT_EQ(cluster[0].send({.peer = 1}), Status::invalid_argument);
  ASSERT_EQ(cluster.addresses().insert(cluster[2].address()).value(), 1U);
  Bytes received(8);
  cluster.receive(2, 0, received, 4);
  const Bytes sent = pattern(8, 1);
  cluster.send(0, 1, sent, 4);
  cluster.wait(2, &received);
  EXPECT_EQ(received, sent);
}

}  // namespace
}  // namespace weft::test
