#include <random>
#include <thread>

#include "tests/unit/registration/fixture.hpp"

namespace weft::verbs {
namespace {

class Caching : public RegistrationCacheTest {
 protected:
  std::byte* buffer(std::size_t number) const { return memory.data() + number * buffer_size; }

  Mapping memory = must(Mapping::anonymous(32 * mebibyte));
};

TEST_F(Caching, ADeviceHasOneCache) {
  EXPECT_EQ(RegistrationCache::of(port.device), RegistrationCache::of(port.device));
}

TEST_F(Caching, ABufferAndItsPartsHitButNotOneByteMore) {
  EXPECT_FALSE(hits(buffer(1) + 3));
  EXPECT_TRUE(hits(buffer(1) + 3));
  EXPECT_TRUE(hits(buffer(1) + 100, 1000));
  EXPECT_FALSE(hits(buffer(1) + 4));
  EXPECT_FALSE(hits(buffer(1) + 2));
  EXPECT_FALSE(hits(buffer(1) + 3, buffer_size, Use::destination));
}

TEST_F(Caching, ALargerBufferReplacesThoseInsideItWhichStayUsable) {
  const Registration held = must(cache->acquire(buffer(1), buffer_size, Use::source));
  hits(buffer(2));
  hits(buffer(0), 4 * buffer_size);
  EXPECT_EQ(cache->counters().cached_bytes, 4 * buffer_size);
  const Registration landing = must(cache->acquire(buffer(9), 8, Use::destination));
  EXPECT_EQ(
      transfer(IBV_WR_RDMA_READ, buffer(9), landing.local_key(), buffer(1), held.remote_key(), 8),
      IBV_WC_SUCCESS);
}

TEST_F(Caching, ReadOnlyMemoryIsASourceButNoDestination) {
  std::memset(buffer(0), 7, buffer_size);
  ASSERT_EQ(::mprotect(buffer(0), buffer_size, PROT_READ), 0);
  copy_by_rdma(buffer(0), buffer(1));
  EXPECT_EQ(std::memcmp(buffer(0), buffer(1), buffer_size), 0);
  EXPECT_TRUE(hits(buffer(0)));
  EXPECT_FALSE(cache->acquire(buffer(0), buffer_size, Use::destination));
}

TEST_F(Caching, APeerCannotWriteToASource) {
  const Registration source = must(cache->acquire(buffer(0), 16, Use::source));
  EXPECT_EQ(transfer(IBV_WR_RDMA_WRITE, buffer(0), source.local_key(), buffer(0) + 8,
                     source.remote_key(), 8),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Caching, TheLeastRecentlyUsedIdleBufferMakesRoom) {
  cache = RegistrationCache::create(port.device, 3 * buffer_size);
  const Registration held = must(cache->acquire(buffer(0), buffer_size, Use::source));
  for (const int number : {1, 2, 1, 3}) hits(buffer(number));
  EXPECT_EQ(cache->counters().cached_bytes, 3 * buffer_size);
  for (const int number : {0, 1, 3}) EXPECT_TRUE(hits(buffer(number))) << number;
  EXPECT_FALSE(hits(buffer(2)));
}

TEST_F(Caching, ACapacityOfZeroKeepsNothingAndStillCarriesData) {
  cache = RegistrationCache::create(port.device, 0);
  EXPECT_TRUE(carries_new_bytes(buffer(0)));
  EXPECT_FALSE(hits(buffer(0)));
  EXPECT_FALSE(cache->release_idle());
}

TEST_F(Caching, IdleBuffersGiveWayWhenLockedMemoryRunsOut) {
  for (std::size_t offset = 0; offset < 30 * mebibyte; offset += 3 * mebibyte) {
    EXPECT_FALSE(hits(memory.data() + offset, 3 * mebibyte));
  }
  EXPECT_EQ(cache->counters().cached_bytes, 6 * mebibyte);
}

TEST_F(Caching, ABufferBeyondLockedMemoryFailsAndNamesTheLimit) {
  const auto refused = cache->acquire(memory.data(), memory.size(), Use::source);
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().status, Status::no_resources);
  EXPECT_NE(refused.error().message.find("ulimit -l"), std::string::npos);
}

TEST_F(Caching, ReleasingIdleBuffersMakesRoomForOthersAndSparesThoseInUse) {
  const Registration held = must(cache->acquire(buffer(0), buffer_size, Use::source));
  hits(buffer(1), 6 * mebibyte);
  EXPECT_FALSE(MemoryRegion::create(*port.device, buffer(256), 4 * mebibyte));
  EXPECT_TRUE(cache->release_idle());
  EXPECT_FALSE(cache->release_idle());
  EXPECT_TRUE(MemoryRegion::create(*port.device, buffer(256), 4 * mebibyte));
  EXPECT_TRUE(hits(buffer(0)));
}

TEST_F(Caching, EmptyAndImpossibleBuffersAreHandled) {
  EXPECT_FALSE(must(cache->acquire(nullptr, 0, Use::source)));
  EXPECT_EQ(cache->acquire(buffer(0), SIZE_MAX, Use::source).error().status,
            Status::invalid_argument);
  EXPECT_FALSE(cache->acquire(reinterpret_cast<void*>(4096), 4096, Use::source));
  EXPECT_EQ(cache->counters().cached_bytes, 0U);
}

TEST_F(Caching, AMovedRegistrationIsReleasedOnceAndOutlivesItsCache) {
  Registration first = must(cache->acquire(buffer(0), buffer_size, Use::source));
  Registration second = must(cache->acquire(buffer(1), buffer_size, Use::source));
  const std::uint32_t key = first.remote_key();
  second = std::move(first);
  EXPECT_TRUE(cache->release_idle());
  EXPECT_EQ(cache->counters().cached_bytes, buffer_size);
  cache.reset();
  EXPECT_EQ(second.remote_key(), key);
}

TEST_F(Caching, ARandomBufferHitsExactlyWhenAnUnchangedEarlierOneHoldsIt) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE(fmt::format("seed {}", seed));
  std::mt19937 random(seed);
  constexpr std::size_t page = 4096;
  std::vector<AddressRange> model;
  for (int step = 0; step < 500; ++step) {
    const std::size_t first = random() % 32 * page;
    const AddressRange range{first, first + (1 + random() % 6) * page};
    const auto holds = [&](AddressRange old) {
      return old.begin <= range.begin && range.end <= old.end;
    };
    if (random() % 5 == 0) {
      ASSERT_EQ(::madvise(memory.data() + first, range.size(), MADV_DONTNEED), 0);
      std::erase_if(
          model, [&](AddressRange old) { return old.begin < range.end && range.begin < old.end; });
    } else if (std::any_of(model.begin(), model.end(), holds)) {
      ASSERT_TRUE(hits(memory.data() + first, range.size())) << step;
    } else {
      ASSERT_FALSE(hits(memory.data() + first, range.size())) << step;
      std::erase_if(model, [&](AddressRange old) {
        return range.begin <= old.begin && old.end <= range.end;
      });
      model.push_back(range);
    }
  }
}

TEST_F(Caching, ThreadsShareItWhileBuffersAreEvicted) {
  cache = RegistrationCache::create(port.device, 4 * buffer_size);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([this] {
      for (int i = 0; i < 200; ++i) must(cache->acquire(buffer(i % 7), buffer_size, Use::source));
    });
  }
  threads.clear();
  EXPECT_EQ(cache->counters().hits + cache->counters().misses, 800U);
  cache->release_idle();
  EXPECT_EQ(cache->counters().cached_bytes, 0U);
}

}  // namespace
}  // namespace weft::verbs
