// Regions that peers read and write by themselves.
#include <algorithm>
#include <random>

#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

/// Rank 0 accesses the memory of rank 1.
class PinnedRegion : public OnEachLane {
 protected:
  static constexpr std::size_t size = 300'000;
  static constexpr RegionKey key = 5;

  void SetUp() override { expose(memory_); }
  void expose(Bytes& memory, Pinning pinning = Pinning::at_first_use) {
    ASSERT_TRUE(regions().expose({memory.data(), memory.size(), true, true, 0, key}));
    ASSERT_TRUE(regions().pin(key, pinning));
  }
  RegionTable& regions() { return cluster_.rank(1).regions; }
  static bool can_be_direct() { return GetParam() != std::string_view("ud"); }

  void start(Status (Endpoint::*access)(const Access&), Bytes& local, std::uint64_t address,
             Flags flags = Flags::unordered) {
    const iovec part{local.data(), local.size()};
    const RemoteRange range{address, local.size(), key};
    Status status = Status::again;
    cluster_.run_until([&] {
      status =
          (cluster_[0].*access)({1, {&part, 1}, {&range, 1}, 0, &local, flags | Flags::report});
      return status != Status::again;
    });
    ASSERT_EQ(status, Status::ok);
  }
  Status run(Status (Endpoint::*access)(const Access&), Bytes& local, std::uint64_t address = 0) {
    start(access, local, address);
    return cluster_.wait(0, &local).status;
  }
  /// A checked write of this size is sent in packets.
  bool writes_directly() {
    Bytes bytes(memory_.begin(), memory_.begin() + 5000);
    const std::uint64_t before = cluster_[0].statistics().zero_copy_bytes;
    EXPECT_EQ(run(&Endpoint::write, bytes), Status::ok);
    return cluster_[0].statistics().zero_copy_bytes != before;
  }
  void await_grant() {
    cluster_.run_until([&] { return writes_directly() == can_be_direct(); });
  }

  Bytes memory_ = Bytes(size);
  Cluster cluster_{2, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, PinnedRegion, each_lane(), lane_name);

TEST_P(PinnedRegion, ManyAccessesOfAnySizeAtOnceMoveTheirOwnBytes) {
  await_grant();
  for (const std::size_t length : {1, 8, 220, 221, 4096, 4097, 8193, 40'000, 299'999}) {
    std::vector<Bytes> written(std::min<std::size_t>((size - 1) / length, 400));
    std::vector<Bytes> read(written.size(), Bytes(length));
    for (std::size_t i = 0; i < written.size(); ++i) {
      start(&Endpoint::write, written[i] = pattern(length, length + i), 1 + i * length);
    }
    for (Bytes& one : written) ASSERT_EQ(cluster_.wait(0, &one).status, Status::ok);
    for (std::size_t i = 0; i < read.size(); ++i) start(&Endpoint::read, read[i], 1 + i * length);
    for (Bytes& one : read) ASSERT_EQ(cluster_.wait(0, &one).status, Status::ok);
    EXPECT_TRUE(read == written) << length;
    EXPECT_TRUE(std::ranges::equal(std::span(&memory_[1], length), written[0])) << length;
  }
}

TEST_P(PinnedRegion, SmallAccessesAndAtomicsKeepTheirOrder) {
  await_grant();
  const unsigned seed = std::random_device()();
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937 random(seed);
  std::deque<std::pair<Bytes, Bytes>> accesses;  // What each holds at its end, and should.
  Bytes model(8);
  for (int step = 0; step < 300; ++step) {
    auto& [local, expected] = accesses.emplace_back(pattern(8, step), model);
    const unsigned kind = random() % 8;
    if (kind < 4) {
      start(&Endpoint::write, local, 0, Flags::none);
      model = expected = local;
    } else if (kind < 7) {
      start(&Endpoint::read, local, 0, Flags::none);
    } else {
      model = local;
      const iovec word{local.data(), local.size()};
      const RemoteRange range{0, 8, key};
      const Atomic swap{1,
                        AtomicOperation::write,
                        AtomicType::uint64,
                        {&word, 1},
                        {},
                        {&word, 1},
                        {&range, 1},
                        0,
                        &local};
      cluster_.run_until([&] { return cluster_[0].atomic(swap) == Status::ok; });
    }
    if (random() % 6 != 0) continue;
    for (; !accesses.empty(); accesses.pop_front()) {
      ASSERT_EQ(cluster_.wait(0, &accesses.front().first).status, Status::ok);
      ASSERT_EQ(accesses.front().first, accesses.front().second) << "before step " << step;
    }
  }
  for (auto& [local, expected] : accesses) cluster_.wait(0, &local);
}

TEST_P(PinnedRegion, AWrongAccessFailsAloneAndAKeyThatIsUsedAgainNamesTheNewMemory) {
  await_grant();
  Bytes bytes = pattern(100, 1);
  EXPECT_EQ(run(&Endpoint::write, bytes, size - 99), Status::access_denied);
  ASSERT_TRUE(regions().withdraw(key));
  EXPECT_EQ(run(&Endpoint::write, bytes), Status::access_denied);
  EXPECT_EQ(run(&Endpoint::read, bytes), Status::access_denied);

  Bytes successor(size);
  ASSERT_TRUE(regions().expose({successor.data(), size, true, false, 0, key}) &&
              regions().pin(key));
  for (int use = 0; use < 3; ++use) EXPECT_EQ(run(&Endpoint::write, bytes), Status::access_denied);
  ASSERT_TRUE(regions().withdraw(key));
  expose(successor);
  await_grant();
  EXPECT_EQ(run(&Endpoint::write, bytes), Status::ok);
  EXPECT_TRUE(std::ranges::equal(std::span(successor).first(100), bytes));
  EXPECT_TRUE(memory_ == Bytes(size));
  EXPECT_EQ(cluster_[0].rails().broken_connections, 0U);
  ASSERT_TRUE(regions().withdraw(key));
}

TEST_P(PinnedRegion, NoByteIsWrittenOnceItIsWithdrawn) {
  for (const std::size_t length : {std::size_t{100}, size}) {
    for (int polls = 0; polls < 3; ++polls) {
      await_grant();
      Bytes written = pattern(length, polls);
      start(&Endpoint::write, written, 0);
      for (int poll = 0; poll < polls; ++poll) cluster_[poll % 2 == 0 ? 1 : 0].poll({});
      ASSERT_TRUE(regions().withdraw(key));
      const bool had_arrived = std::ranges::equal(std::span(memory_).first(length), written);
      std::ranges::fill(memory_, 0);
      EXPECT_TRUE(cluster_.wait(0, &written).status == Status::access_denied || had_arrived);
      EXPECT_TRUE(memory_ == Bytes(size));
      expose(memory_);
    }
  }
}

TEST_P(PinnedRegion, ACounterSeesEveryLaterWrite) {
  Counter of_region;
  await_grant();
  ASSERT_TRUE(regions().count_writes(key, &of_region));
  for (int use = 0; use < 3; ++use) EXPECT_FALSE(writes_directly());
  EXPECT_EQ(of_region.succeeded, 3U);

  Counter of_endpoint;
  ASSERT_TRUE(regions().count_writes(key, nullptr));
  await_grant();
  cluster_[1].set_counter(Operation::remote_write, &of_endpoint);
  for (int use = 0; use < 3; ++use) EXPECT_FALSE(writes_directly());
  EXPECT_EQ(of_endpoint.succeeded, 3U);
  cluster_[1].set_counter(Operation::remote_write, nullptr);
}

TEST_P(PinnedRegion, OneThatMayServeOnceIsPinnedOnlyWhenItIsUsedAgain) {
  await_grant();
  ASSERT_TRUE(regions().withdraw(key));
  expose(memory_, Pinning::when_reused);
  EXPECT_FALSE(writes_directly());
  EXPECT_FALSE(writes_directly());
  await_grant();
}

}  // namespace
}  // namespace weft::test
