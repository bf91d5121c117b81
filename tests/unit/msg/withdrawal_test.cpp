// Memory and ids that were given back, while operations on them were under way.
#include <algorithm>

#include "core/peer/address_table.hpp"
#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

/// Rank 0 accesses the memory of rank 1, which withdraws it after more and more of their polls.
class Withdrawal : public OnEachLane {
 protected:
  static constexpr std::size_t size = 300'000;
  static constexpr RegionKey key = 5;
  static constexpr std::uint8_t reused = 0xee;

  void SetUp() override {
    for (int round = 0; round < 3; ++round) {  // Makes the connections.
      cluster_.expect_delivery(0, 1, size);
      cluster_.expect_delivery(1, 0, size);
    }
  }
  void expose(Bytes& memory) {
    ASSERT_TRUE(regions().expose({memory.data(), memory.size(), true, true, 0, key}));
  }
  void start(Status (Endpoint::*access)(const Access&), Bytes& local, int polls) {
    const iovec part{local.data(), local.size()};
    const RemoteRange range{0, size, key};
    ASSERT_EQ((cluster_[0].*access)({1, {&part, 1}, {&range, 1}, 0, &local}), Status::ok);
    for (int poll = 0; poll < polls; ++poll) cluster_[poll % 2 == 0 ? 1 : 0].poll({});
  }
  RegionTable& regions() { return cluster_.rank(1).regions; }

  Cluster cluster_{2, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, Withdrawal, each_lane(), lane_name);

TEST_P(Withdrawal, NoByteIsWrittenAfterwardsEvenIfTheKeyIsUsedAgain) {
  for (int polls = 0; polls < 12; ++polls) {
    Bytes memory(size);
    Bytes successor(size);
    Bytes written = pattern(size, polls);
    expose(memory);
    start(&Endpoint::write, written, polls / 2);
    ASSERT_TRUE(regions().withdraw(key));
    const bool had_arrived = memory == written;
    std::ranges::fill(memory, reused);
    if (polls % 2 == 1) expose(successor);
    const Status status = cluster_.wait(0, &written).status;
    std::ignore = regions().withdraw(key);
    EXPECT_TRUE(memory == Bytes(size, reused)) << polls;
    EXPECT_EQ(status, had_arrived || successor == written ? Status::ok : Status::access_denied);
  }
}

// The peer's copy races with the owner's stores by design, which ThreadSanitizer would report.
#ifndef __SANITIZE_THREAD__
TEST_P(Withdrawal, NoReadSucceedsWithLaterBytes) {
  for (int polls = 0; polls < 12; ++polls) {
    const Bytes original = pattern(size, polls);
    Bytes memory = original;
    Bytes successor = original;
    Bytes read(size);
    expose(memory);
    start(&Endpoint::read, read, polls / 2);
    ASSERT_TRUE(regions().withdraw(key));
    std::ranges::fill(memory, reused);
    if (polls % 2 == 1) expose(successor);
    const Status status = cluster_.wait(0, &read).status;
    std::ignore = regions().withdraw(key);
    EXPECT_TRUE(status == Status::access_denied || (status == Status::ok && read == original))
        << polls;
  }
}
#endif

TEST_P(Withdrawal, AttachedPiecesAreReachedUntilTheyAreDetached) {
  Bytes memory(30);
  Bytes local = pattern(10, 1);
  const auto write = [&](std::size_t offset) {
    const iovec part{local.data(), local.size()};
    const RemoteRange range{reinterpret_cast<std::uintptr_t>(&memory[offset]), 10, key};
    EXPECT_EQ(cluster_[0].write({1, {&part, 1}, {&range, 1}}), Status::ok);
    return cluster_.wait(0, nullptr).status;
  };
  EXPECT_EQ(regions().attach(key, memory.data(), 10).error().status, Status::not_found);
  ASSERT_TRUE(regions().expose({.remote_write = true, .key = key}));
  ASSERT_TRUE(regions().attach(key, &memory[0], 10) && regions().attach(key, &memory[20], 10));
  for (const std::size_t offset : {0, 9, 11, 29}) {
    EXPECT_EQ(regions().attach(key, &memory[offset], 10).error().status, Status::in_use);
  }
  EXPECT_EQ(write(1), Status::access_denied);
  EXPECT_EQ(write(10), Status::access_denied);
  ASSERT_TRUE(regions().detach(key, &memory[0]));
  EXPECT_EQ(regions().detach(key, &memory[0]).error().status, Status::not_found);
  EXPECT_EQ(write(0), Status::access_denied);
  EXPECT_EQ(memory, Bytes(30));
  EXPECT_EQ(write(20), Status::ok);
  EXPECT_TRUE(std::equal(local.begin(), local.end(), &memory[20]));
  ASSERT_TRUE(regions().attach(key, &memory[10], 10));
  EXPECT_EQ(write(9), Status::access_denied);
  EXPECT_EQ(write(21), Status::access_denied);
  EXPECT_EQ(write(15), Status::ok);
  EXPECT_TRUE(std::equal(local.begin(), local.end(), &memory[15]));
}

TEST(RemovedAddress, KeepsItsIndexUntilEveryEndpointHasForgottenIt) {
  Cluster cluster(3, with_lanes("shm"));
  AddressTable& table = cluster.addresses();
  std::vector<PeerId> inserted;
  const auto observer = table.impl().observe([&](PeerId, std::uint64_t) {
    // Enough to make the table grow its hash meanwhile.
    for (int i = 0; i < 100; ++i) inserted.push_back(table.insert(cluster[2].address()).value());
  });
  ASSERT_TRUE(table.remove(1));
  table.impl().stop_observing(observer);
  EXPECT_EQ(std::ranges::count(inserted, 1), 0);
  EXPECT_EQ(table.insert(cluster[1].address()).value(), 1U);
  for (const PeerId peer : inserted) ASSERT_TRUE(table.remove(peer));
  cluster.expect_delivery(1, 2, 8);
}

TEST(RemovedAddress, IsNotMistakenForItsSuccessorInACompletion) {
  Cluster cluster(3, with_lanes("shm"));
  const Bytes sent = pattern(8, 1);
  Bytes received(8);
  cluster.receive(0, 1, received, 1);
  cluster.send(1, 0, sent, 1, Flags::confirm);
  for (Completion confirmed; cluster[1].poll({&confirmed, 1}) == 0;) cluster[0].poll({});
  ASSERT_TRUE(cluster.addresses().remove(1));
  ASSERT_EQ(cluster.addresses().insert(cluster[2].address()).value(), 1U);
  EXPECT_EQ(cluster.wait(0, &received).peer, any_peer);
}

}  // namespace
}  // namespace weft::test
