// Atomics on many blocks at once.
#include <numeric>

#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

/// Rank 0 updates the numbers of rank 1.
class Batches : public OnEachLane {
 protected:
  using Numbers = std::vector<std::int32_t>;
  static constexpr RegionKey key = 5;

  void SetUp() override {
    std::iota(numbers_.begin(), numbers_.end(), 0);
    ASSERT_TRUE(cluster_.rank(1).regions.expose({numbers_.data(), 40'000, true, true, 0, key}));
  }
  Status run(AtomicOperation operation, const std::vector<RemoteBlocks>& blocks,
             const void* operands, void* results = nullptr) {
    const Status status =
        cluster_[0].batch({1, operation, AtomicType::int32, key, blocks, operands, results});
    return status == Status::ok ? cluster_.wait(0, nullptr).status : status;
  }

  Numbers numbers_ = Numbers(10'000);
  SharedMemory guard_ = SharedMemory::allocate(0).value();
  Cluster cluster_{2, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, Batches, each_lane(), lane_name);

TEST_P(Batches, OneMessageUpdatesEveryBlockAndNoGapWithOrWithoutAGuard) {
  const std::vector<RemoteBlocks> blocks = {{0, 8, 4, 4000}, {39'992, -16, 8, 2}};
  std::vector<int> places = {9998, 9999, 9994, 9995};
  for (int place = 7998; place >= 0; place -= 2) places.insert(places.begin(), place);
  const Numbers terms(places.size(), 7);
  for (int round = 0; round < 2; ++round) {
    Numbers expected = numbers_;
    Numbers old(places.size());
    ASSERT_EQ(run(AtomicOperation::sum, blocks, terms.data(), old.data()), Status::ok);
    EXPECT_EQ(cluster_[0].statistics().peers.at(0).sent.messages, round + 1U);
    for (std::size_t i = 0; i < places.size(); ++i) {
      ASSERT_EQ(old[i], expected[places[i]]);
      expected[places[i]] += 7;
    }
    EXPECT_TRUE(numbers_ == expected);
    ASSERT_TRUE(cluster_.rank(1).regions.guard_atomics(key, guard_));
  }
}

TEST_P(Batches, AWrongOneChangesNothing) {
  const Numbers before = numbers_;
  Numbers values(10'000, -1);
  const auto write = [&](const std::vector<RemoteBlocks>& blocks) {
    return run(AtomicOperation::write, blocks, values.data());
  };
  EXPECT_EQ(write({{0, 20'000, 4, 3}}), Status::access_denied);
  EXPECT_EQ(write({{4, -8, 4, 2}}), Status::access_denied);
  EXPECT_EQ(run(AtomicOperation::read, {{40'000, 0, 4, 1}}, nullptr, values.data()),
            Status::access_denied);
  EXPECT_EQ(write({{0, 0, 6, 1}}), Status::invalid_argument);
  EXPECT_EQ(write({{0, 4, 4, max_batch_size / 4 + 1}}), Status::invalid_argument);
  EXPECT_EQ(write(std::vector<RemoteBlocks>(max_batch_blocks + 1, {0, 0, 4, 1})),
            Status::invalid_argument);
  EXPECT_EQ(run(AtomicOperation::sum, {{0, 0, 4, 1}}, nullptr), Status::invalid_argument);
  EXPECT_EQ(run(AtomicOperation::swap_if_equal, {{0, 0, 4, 1}}, values.data()),
            Status::unsupported);
  EXPECT_TRUE(numbers_ == before);
}

}  // namespace
}  // namespace weft::test
