#include "weft/shared_memory.hpp"

#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/unit/memory/fixture.hpp"

namespace weft::memory {
namespace {

TEST(SharedMemory, AnotherProcessMapsItAndItsLockOutlivesAHolder) {
  SharedMemory own = must(SharedMemory::allocate(100'001, 2 * mebibyte));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(own.data()) % (2 * mebibyte), 0U);
  const pid_t child = ::fork();
  if (child == 0) {
    SharedMemory mapped = must(SharedMemory::map(own.handle()));
    mapped.lock();
    mapped.data()[100'000] = std::byte{7};
    own = must(SharedMemory::allocate(1));  // Frees its copy of the parent's.
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  const std::lock_guard lock(own);
  EXPECT_EQ(own.data()[100'000], std::byte{7});
}

TEST(SharedMemory, FreeingItGivesItsPagesBack) {
  const SharedMemory kept = must(SharedMemory::allocate(1));
  const auto blocks_in_use = [&] {
    struct stat file {};
    ::fstat(kept.handle().descriptor, &file);
    return file.st_blocks;
  };
  const auto before = blocks_in_use();
  std::optional<SharedMemory> memory = must(SharedMemory::allocate(mebibyte));
  std::memset(memory->data(), 1, mebibyte);
  EXPECT_GT(blocks_in_use(), before);
  memory.reset();
  EXPECT_EQ(blocks_in_use(), before);
}

TEST(SharedMemory, WhatCannotBeAllocatedOrMappedIsAnError) {
  EXPECT_EQ(SharedMemory::allocate(8, 3).error().status, Status::invalid_argument);
  EXPECT_EQ(SharedMemory::allocate(SIZE_MAX).error().status, Status::no_resources);
  const SharedMemory memory = must(SharedMemory::allocate(8));
  for (const auto field : {&SharedMemory::Handle::node, &SharedMemory::Handle::file,
                           &SharedMemory::Handle::offset, &SharedMemory::Handle::size}) {
    SharedMemory::Handle wrong = memory.handle();
    wrong.*field += std::uint64_t{1} << 40;
    EXPECT_FALSE(SharedMemory::map(wrong));
  }
}

TEST_F(RegistrationCacheTest, NewSharedMemoryAtAnOldAddressIsCarried) {
  for (int round = 0; round < 3; ++round) {
    const SharedMemory memory = must(SharedMemory::allocate(buffer_size));
    EXPECT_TRUE(carries_new_bytes(memory.data()));
    EXPECT_TRUE(eventually([&] { return hits(memory.data()); }));
  }
}

}  // namespace
}  // namespace weft::memory
