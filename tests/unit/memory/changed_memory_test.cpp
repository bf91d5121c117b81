#include <fcntl.h>

#include <atomic>
#include <thread>

#include "tests/unit/memory/fixture.hpp"

namespace weft::memory {
namespace {

void map_anew(void* address, std::size_t size = buffer_size) {
  ASSERT_EQ(
      ::mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
      address);
}

/// Starts with a cached buffer.
class ChangedMemory : public RegistrationCacheTest {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(RegistrationCacheTest::SetUp());
    ASSERT_TRUE(carries_new_bytes(buffer));
    ASSERT_TRUE(hits(buffer));
  }

  void expect_new_pages_are_used(void* address) {
    EXPECT_FALSE(hits(address));
    EXPECT_TRUE(carries_new_bytes(address));
    EXPECT_TRUE(hits(address));
  }

  Mapping memory = must(Mapping::anonymous(4 * buffer_size));
  std::byte* buffer = memory.data() + buffer_size;
  std::byte* neighbour = buffer + buffer_size;
};

TEST_F(ChangedMemory, UnmappingAndMappingAgainUsesTheNewPages) {
  ASSERT_EQ(::munmap(buffer, buffer_size), 0);
  map_anew(buffer);
  expect_new_pages_are_used(buffer);
}

TEST_F(ChangedMemory, MappingOverOnePageUsesTheNewPage) {
  map_anew(buffer + 8192, 4096);
  expect_new_pages_are_used(buffer);
}

TEST_F(ChangedMemory, DiscardingTheLastPageUsesTheNewPage) {
  ASSERT_EQ(::madvise(neighbour - 4096, 4096, MADV_DONTNEED), 0);
  expect_new_pages_are_used(buffer);
}

TEST_F(ChangedMemory, RemappingChangesBothPlaces) {
  ASSERT_TRUE(carries_new_bytes(neighbour));
  ASSERT_EQ(::mremap(buffer, buffer_size, buffer_size, MREMAP_MAYMOVE | MREMAP_FIXED, neighbour),
            neighbour);
  map_anew(buffer);
  expect_new_pages_are_used(buffer);
  expect_new_pages_are_used(neighbour);
}

TEST_F(ChangedMemory, RemappingThatLeavesTheOldPlaceMappedUsesItsNewPages) {
  ASSERT_EQ(::mremap(buffer, buffer_size, buffer_size,
                     MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, neighbour),
            neighbour);
  expect_new_pages_are_used(buffer);
}

TEST_F(ChangedMemory, ShrinkingAndGrowingTheHeapUsesTheNewPages) {
  constexpr std::intptr_t growth = 2 * buffer_size;
  void* top = ::sbrk(growth);
  ASSERT_TRUE(carries_new_bytes(top));
  if (::sbrk(0) != static_cast<char*>(top) + growth) GTEST_SKIP() << "malloc moved the break";
  ::sbrk(-growth);
  ASSERT_EQ(::sbrk(growth), top);
  expect_new_pages_are_used(top);
}

TEST_F(ChangedMemory, AChangeBesideABufferLeavesItCached) {
  map_anew(memory.data());
  map_anew(neighbour);
  EXPECT_TRUE(hits(buffer));
}

TEST_F(ChangedMemory, ABufferChangedWhileInUseIsNotHandedOutAgain) {
  const Registration held = must(cache->acquire(buffer, buffer_size, Use::source));
  map_anew(buffer);
  expect_new_pages_are_used(buffer);
}

TEST_F(ChangedMemory, FreedMemoryIsUnpinnedWithoutAnotherCall) {
  const std::size_t before = cache->counters().cached_bytes;
  map_anew(buffer);
  EXPECT_TRUE(
      eventually([&] { return cache->counters().cached_bytes == before - 2 * buffer_size; }));
}

TEST_F(ChangedMemory, AReaderThatFallsBehindIsToldThatEverythingChanged) {
  UnmapMonitor& monitor = *must(UnmapMonitor::of_process());
  std::uint64_t cursor = 0;
  while (monitor.next_change(cursor)) continue;
  for (int i = 0; i < 1100; ++i) ASSERT_EQ(::madvise(neighbour, 4096, MADV_DONTNEED), 0);
  EXPECT_EQ(monitor.next_change(cursor).value_or(AddressRange{}).size(), SIZE_MAX);
  EXPECT_FALSE(monitor.next_change(cursor));
}

// The other thread is still inside mmap, perhaps with its event unread, when the zeros show.
TEST_F(ChangedMemory, PagesThatAnotherThreadHasJustReplacedNeverHit) {
  const auto first_byte = [this] {
    char byte = 1;
    const Descriptor self(::open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
    return ::pread(self.get(), &byte, 1, reinterpret_cast<off_t>(buffer)) == 1 ? byte : 1;
  };
  for (int round = 0; round < 100; ++round) {
    *buffer = std::byte{1};
    hits(buffer);
    const std::jthread replacer([this] { map_anew(buffer); });
    ASSERT_TRUE(eventually([&] { return first_byte() == 0; }));
    ASSERT_FALSE(hits(buffer)) << round;
  }
}

TEST_F(ChangedMemory, SharedMemoryIsNeverCachedSinceItsFileCanLosePages) {
  const Descriptor file(::memfd_create("shared", MFD_CLOEXEC));
  ASSERT_EQ(::ftruncate(file.get(), buffer_size), 0);
  const Mapping shared = must(Mapping::shared(file.get(), buffer_size));
  EXPECT_TRUE(carries_new_bytes(shared.data()));
  ASSERT_EQ(::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, buffer_size), 0);
  EXPECT_TRUE(carries_new_bytes(shared.data()));
  EXPECT_FALSE(hits(shared.data()));
}

TEST_F(ChangedMemory, ASourceFirstRegisteredUntouchedSendsWhatIsWrittenLater) {
  hits(neighbour);
  EXPECT_TRUE(carries_new_bytes(neighbour));
}

}  // namespace
}  // namespace weft::memory
