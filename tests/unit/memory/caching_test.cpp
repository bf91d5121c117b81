#include <random>
#include <span>
#include <thread>

#include "tests/unit/memory/fixture.hpp"

namespace weft::memory {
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

TEST_F(Caching, ARandomBufferHitsOnlyInPagesThatHaveNotChangedSinceTheyWereRegistered) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE(fmt::format("seed {}", seed));
  std::mt19937 random(seed);
  constexpr std::size_t page = 4096;
  std::array<bool, 40> changed{};
  for (int step = 0; step < 500; ++step) {
    const std::size_t first = random() % 32;
    const auto pages = std::span(changed).subspan(first, 1 + random() % 6);
    std::byte* const start = memory.data() + first * page;
    if (random() % 5 == 0) {
      ASSERT_EQ(::madvise(start, pages.size() * page, MADV_DONTNEED), 0);
      std::ranges::fill(pages, true);
    } else if (hits(start, pages.size() * page)) {
      ASSERT_EQ(std::ranges::count(pages, true), 0) << step;
    } else {
      // It may have registered as much again on either side.
      const std::size_t from = first - std::min(first, pages.size());
      std::fill(&changed.at(from),
                changed.begin() + std::min(first + 2 * pages.size(), changed.size()), false);
      ASSERT_TRUE(hits(start, pages.size() * page)) << step;
    }
  }
}

TEST_F(Caching, SlicesThatMoveOrGrowThroughAnArraySeldomMiss) {
  for (std::size_t i = 0; i < 160; ++i) {
    hits(buffer(1) + i * 4096);
    hits(buffer(40) - i * 4096);
    hits(buffer(50), buffer_size + 8 * i);
  }
  EXPECT_LE(cache->counters().misses, 24U);
}

TEST_F(Caching, TheProgramsStaticDataIsCachedWhetherOrNotItStartsAsZeros) {
  static std::array<char, buffer_size> initialised = {1};
  static std::array<char, buffer_size> zeros;
  for (char* data : {initialised.data(), zeros.data()}) {
    EXPECT_TRUE(carries_new_bytes(data));
    EXPECT_TRUE(hits(data));
    EXPECT_TRUE(carries_new_bytes(data));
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
}  // namespace weft::memory
