// The shortest paths, and the bundles that bursts of sends make.
#include <array>
#include <chrono>
#include <random>
#include <thread>

#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

class Receipts : public OnEachLane {
 protected:
  Receipts() {
    for (int i = 0; i < 100; ++i) cluster_.expect_delivery(i % 2, 1 - i % 2, 8);
  }

  /// What a provider does. Adds to `seen`.
  void collect(PeerId rank, std::size_t capacity, std::vector<Receipt>& seen) {
    std::vector<Receipt> receipts(capacity);
    std::size_t count = cluster_[rank].poll_receipts(receipts);
    if (count != Endpoint::needs_poll) {
      direct_receipts_ += count;
      seen.insert(seen.end(), receipts.begin(), receipts.begin() + std::ptrdiff_t(count));
      return;
    }
    std::vector<Completion> completions(capacity);
    count = cluster_[rank].poll(completions);
    for (const Completion& each : std::span(completions).first(count)) {
      ASSERT_EQ(each.status, Status::ok);
      const bool sent = each.operation == Operation::tagged_send;
      seen.push_back({each.context, sent ? Receipt::Kind::sent : Receipt::Kind::received_with_data,
                      each.length, each.buffer, each.data, each.tag});
    }
  }

  void send(const Bytes& bytes, std::uint64_t data) {
    ASSERT_EQ(
        cluster_[0].send_tagged(bytes.data(), bytes.size(), 1, 5, data, const_cast<Bytes*>(&bytes)),
        Status::ok);
  }
  void receive(Bytes& bytes) {
    ASSERT_EQ(cluster_[1].receive_tagged(bytes.data(), bytes.size(), 0, 0, 5, &bytes), Status::ok);
  }

  Cluster cluster_{2, settings()};
  std::size_t direct_receipts_ = 0;
};

TEST_P(Receipts, BurstsArriveOnceAndInOrderHoweverTheyAreCollected) {
  const std::uint32_t seed = std::random_device()();
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937 random(seed);
  for (int round = 0; round < 100; ++round) {
    const std::size_t count = 1 + random() % 80;
    const std::size_t largest = std::array{8, 32, 300, 3000}.at(random() % 4);
    std::vector<Bytes> sent(count);
    std::vector<Bytes> received(count, Bytes(largest));
    for (Bytes& bytes : sent) bytes = pattern(random() % (largest + 1), random());

    // The receives run out in the middle of a bundle, and so does the room for receipts.
    std::size_t posted = random() % (count + 1);
    for (std::size_t i = 0; i < posted; ++i) receive(received[i]);
    std::vector<Receipt> sends;
    std::vector<Receipt> receives;
    collect(1, 1, receives);
    for (std::size_t i = 0; i < count; ++i) send(sent[i], i);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (sends.size() < count || receives.size() < count) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      collect(0, 1 + random() % 20, sends);
      collect(1, 1 + random() % 20, receives);
      if (receives.size() == posted && posted < count) receive(received[posted++]);
    }

    ASSERT_EQ(sends.size(), count);
    ASSERT_EQ(receives.size(), count);
    for (std::size_t i = 0; i < count; ++i) {
      ASSERT_EQ(sends[i].context, &sent[i]);
      ASSERT_EQ(sends[i].kind, Receipt::Kind::sent);
      const Receipt& receipt = receives[i];
      ASSERT_EQ(receipt.context, &received[i]);
      ASSERT_EQ(receipt.kind, Receipt::Kind::received_with_data);
      ASSERT_EQ(receipt.buffer, received[i].data());
      ASSERT_EQ(receipt.data, i);
      ASSERT_EQ(receipt.tag, 5U);
      received[i].resize(receipt.length);
      ASSERT_EQ(received[i], sent[i]);
    }
  }
  EXPECT_GT(direct_receipts_, 0U);
}

TEST_P(Receipts, TheEndOfABurstLeavesThoughItsSenderNeverPolls) {
  const std::vector<Bytes> sent(21, pattern(8, 1));
  std::vector<Bytes> received(sent.size(), Bytes(8));
  for (Bytes& bytes : received) receive(bytes);
  for (const Bytes& bytes : sent) send(bytes, 0);
  std::vector<Receipt> receives;
  for (int naps = 0; receives.size() < sent.size() && naps < 60'000; ++naps) {
    collect(1, 8, receives);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(received, sent);
}

TEST_P(Receipts, ABurstOfInjectsThatMayWaitArrivesInOrder) {
  std::vector<Bytes> received(100, Bytes(40));
  for (Bytes& bytes : received) receive(bytes);
  for (std::size_t i = 0; i < received.size(); ++i) {
    const Bytes sent = pattern(i % 40, i);
    const auto inject = i % 30 == 29 ? &Endpoint::inject : &Endpoint::inject_more;
    ASSERT_EQ((cluster_[0].*inject)(1, sent.data(), sent.size(), 5, i), Status::ok);
  }
  cluster_[0].flush();
  for (std::size_t i = 0; i < received.size(); ++i) {
    const Completion completion = cluster_.wait(1, &received[i]);
    received[i].resize(completion.length);
    ASSERT_EQ(completion.data, i);
    ASSERT_EQ(received[i], pattern(i % 40, i));
  }
}

TEST_P(Receipts, EveryMessageOfAConfirmedBurstIsConfirmedAndHeld) {
  const std::vector<Bytes> sent(40, pattern(8, 1));
  for (const Bytes& bytes : sent) cluster_.send(0, 1, bytes, 9, Flags::confirm);
  for (const Bytes& bytes : sent) ASSERT_EQ(cluster_.wait(0, &bytes).status, Status::ok);
  cluster_.rank(0).endpoint.reset();
  for (const Bytes& bytes : sent) {
    Bytes received(8);
    cluster_.receive(1, 0, received, 9);
    ASSERT_EQ(cluster_.wait(1, &received).status, Status::ok);
    ASSERT_EQ(received, bytes);
  }
}

TEST_P(Receipts, ABoundCounterMissesNoReceive) {
  Counter counter;
  cluster_[1].set_counter(Operation::tagged_receive, &counter);
  for (int i = 0; i < 50; ++i) cluster_.expect_delivery(0, 1, 8);
  cluster_[1].set_counter(Operation::tagged_receive, nullptr);
  EXPECT_EQ(counter.succeeded, 50U);
}

INSTANTIATE_TEST_SUITE_P(Lanes, Receipts, each_lane(), lane_name);

TEST(ThreadSafeReceipts, GivesReceiptsForAnySourceToTheFirstThreadAndToOthers) {
  Cluster cluster(2, with_lanes("shm"), true);
  const auto expect_a_receipt = [&] {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    for (std::uint64_t sent = 1; std::chrono::steady_clock::now() < deadline; ++sent) {
      std::uint64_t received = 0;
      cluster.expect_delivery(0, 1, 8);
      ASSERT_EQ(cluster[1].receive_tagged(&received, 8, 0, any_peer, 5, &received), Status::ok);
      ASSERT_EQ(cluster[0].inject(1, &sent, 8, 5, 0), Status::ok);
      Receipt receipt;
      const bool is_direct = cluster[1].poll_receipts({&receipt, 1}) == 1;
      if (!is_direct) cluster.wait(1, &received);
      ASSERT_EQ(received, sent);
      if (is_direct) return;
    }
    FAIL() << "no poll gave a receipt";
  };
  expect_a_receipt();
  std::thread(expect_a_receipt).join();
  expect_a_receipt();
}

}  // namespace
}  // namespace weft::test
