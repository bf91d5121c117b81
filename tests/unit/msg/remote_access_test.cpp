#include <array>

#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

/// Rank 0 accesses the memory of rank 1, which never makes a call.
class RemoteAccess : public OnEachLane {
 protected:
  RegionKey expose(Bytes& memory, bool read = true, bool write = true) {
    return cluster_.rank(1).regions.expose({memory.data(), memory.size(), read, write, 0}).value();
  }
  Status finish() {
    Completion completion;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (cluster_[0].poll({&completion, 1}) == 0) {
      if (std::chrono::steady_clock::now() > deadline) return Status::timed_out;
    }
    cluster_[1].poll({});  // Orders the service thread's writes before the test's reads.
    return completion.status;
  }
  Status access(Status (Endpoint::*start)(const Access&), Bytes& local, RemoteRange range,
                Flags flags = Flags::report) {
    const iovec part{local.data(), local.size()};
    const Status started = (cluster_[0].*start)({1, {&part, 1}, {&range, 1}, 77, nullptr, flags});
    return started == Status::ok ? finish() : started;
  }
  Status fetch_add(std::uint64_t& value, RemoteRange range) {
    const iovec part{&value, sizeof value};
    EXPECT_EQ(
        cluster_[0].atomic(
            {.peer = 1, .operands = {&part, 1}, .results = {&part, 1}, .ranges = {&range, 1}}),
        Status::ok);
    return finish();
  }

  Counter counter_;
  Cluster cluster_{2, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, RemoteAccess, each_lane(), lane_name);

TEST_P(RemoteAccess, WritesAndReadsEverySize) {
  for (const std::size_t size : {0, 1, 300, 5000, 20'000, 400'001, 400'001}) {
    Bytes memory(size + 2);
    const RemoteRange range{1, size, expose(memory)};
    Bytes written = pattern(size, size);
    Bytes read(size);
    ASSERT_EQ(access(&Endpoint::write, written, range), Status::ok);
    EXPECT_TRUE(std::equal(written.begin(), written.end(), memory.begin() + 1));
    EXPECT_EQ(memory.front() + memory.back(), 0);
    ASSERT_EQ(access(&Endpoint::read, read, range), Status::ok);
    EXPECT_TRUE(read == written);
  }
}

TEST_P(RemoteAccess, ABadKeyRangeOrRightFailsAndTouchesNothing) {
  for (const std::size_t size : {8, 10'000, 100'000}) {
    const Bytes original = pattern(size, 1);
    Bytes memory = original;
    Bytes local(size);
    const RegionKey key = expose(memory);
    const RegionKey withdrawn = expose(memory);
    ASSERT_TRUE(cluster_.rank(1).regions.withdraw(withdrawn));
    for (const RemoteRange& range :
         std::vector<RemoteRange>{{0, size, key + 1},
                                  {1, size, key},
                                  {~0ULL, size, key},
                                  {0, size, withdrawn},
                                  {0, size, expose(memory, false, false)}}) {
      EXPECT_EQ(access(&Endpoint::write, local, range), Status::access_denied);
      EXPECT_EQ(access(&Endpoint::read, local, range), Status::access_denied);
    }
    std::uint64_t one = 1;
    EXPECT_EQ(fetch_add(one, {0, 8, expose(memory, true, false)}), Status::access_denied);
    EXPECT_TRUE(memory == original);
    EXPECT_TRUE(local == Bytes(size));
    EXPECT_EQ(access(&Endpoint::read, local, {0, size, key}), Status::ok);
  }
}

TEST_P(RemoteAccess, OneBadRangeAmongGoodOnesTouchesNothing) {
  Bytes memory(100);
  Bytes local = pattern(20, 1);
  const iovec part{local.data(), local.size()};
  std::array<RemoteRange, 2> ranges = {{{0, 10, expose(memory)}, {95, 10, expose(memory)}}};
  ASSERT_EQ(cluster_[0].write({1, {&part, 1}, ranges}), Status::ok);
  EXPECT_EQ(finish(), Status::access_denied);
  EXPECT_EQ(memory, Bytes(100));
  ranges[1].address = 90;
  ASSERT_EQ(cluster_[0].write({1, {&part, 1}, ranges}), Status::ok);
  EXPECT_EQ(finish(), Status::ok);
  EXPECT_TRUE(std::equal(local.begin() + 10, local.end(), memory.begin() + 90));
}

TEST_P(RemoteAccess, AWriteWithDataIsReportedAndCountedAtTheTarget) {
  Bytes memory(64);
  Bytes local = pattern(64, 1);
  cluster_[1].set_counter(Operation::remote_write, &counter_);
  const RemoteRange range{0, 64, expose(memory)};
  ASSERT_EQ(access(&Endpoint::write, local, range), Status::ok);
  ASSERT_EQ(access(&Endpoint::write, local, range, Flags::report | Flags::has_data), Status::ok);
  const Completion completion = cluster_.wait(1, nullptr);
  EXPECT_EQ(completion.operation, Operation::remote_write);
  EXPECT_EQ(completion.data, 77U);
  EXPECT_TRUE(cluster_.rank(1).completions.empty());
  EXPECT_EQ(counter_.succeeded, 2U);
}

TEST_P(RemoteAccess, AtomicsReturnTheOldValue) {
  Bytes memory(8);
  const RemoteRange range{0, 8, expose(memory)};
  for (std::uint64_t i = 0; i < 30; ++i) {
    std::uint64_t value = 3;
    ASSERT_EQ(fetch_add(value, range), Status::ok);
    EXPECT_EQ(value, 3 * i);
  }
}

TEST_P(RemoteAccess, TheLargestCompareAndSwapSpansPackets) {
  Bytes memory = pattern(max_atomic_size, 1);
  Bytes comparands = memory;
  Bytes operands = pattern(max_atomic_size, 2);
  Bytes results(max_atomic_size);
  Bytes expected = operands;
  comparands[100] ^= 1;
  expected[100] = memory[100];
  const std::array<iovec, 3> parts = {{{operands.data(), max_atomic_size},
                                       {comparands.data(), max_atomic_size},
                                       {results.data(), max_atomic_size}}};
  const RemoteRange range{0, max_atomic_size, expose(memory)};
  ASSERT_EQ(cluster_[0].atomic({1,
                                AtomicOperation::swap_if_equal,
                                AtomicType::uint8,
                                {&parts[0], 1},
                                {&parts[1], 1},
                                {&parts[2], 1},
                                {&range, 1}}),
            Status::ok);
  ASSERT_EQ(finish(), Status::ok);
  EXPECT_TRUE(memory == expected);
  EXPECT_TRUE(results == pattern(max_atomic_size, 1));
}

}  // namespace
}  // namespace weft::test
