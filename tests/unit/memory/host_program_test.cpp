#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/unit/memory/fixture.hpp"

namespace weft::memory {
namespace {

using HostProgram = RegistrationCacheTest;

bool deny_userfaultfd() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(HostProgram, CanReadIntoUntouchedPagesOfAWatchedMapping) {
  const Mapping memory = must(Mapping::anonymous(2 * buffer_size));
  hits(memory.data());
  const Descriptor zeros(::open("/dev/zero", O_RDONLY | O_CLOEXEC));
  EXPECT_EQ(::read(zeros.get(), memory.data(), memory.size()), static_cast<ssize_t>(memory.size()));
}

TEST_F(HostProgram, CanStillRemapAMappingWhoseMiddleIsCached) {
  const Mapping memory = must(Mapping::anonymous(3 * buffer_size));
  hits(memory.data() + buffer_size);
  ASSERT_TRUE(hits(memory.data() + buffer_size));
  const Mapping target = must(Mapping::anonymous(4 * buffer_size));
  EXPECT_EQ(::mremap(memory.data(), memory.size(), target.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                     target.data()),
            target.data());
}

TEST_F(HostProgram, ForksAndRunsCommandsWithoutHarmToEitherProcess) {
  std::vector<char> heap(buffer_size);
  ASSERT_TRUE(carries_new_bytes(heap.data()));
  Registration held = must(cache->acquire(heap.data(), buffer_size, Use::source));
  const std::vector<char> before = heap;

  const pid_t child = ::fork();
  if (child == 0) {
    const bool intact = heap == before;
    std::fill(heap.begin(), heap.end(), 'c');
    const bool refused = !cache->acquire(heap.data(), buffer_size, Use::source);
    held.reset();
    cache.reset();
    heap = {};
    ::_exit(intact && refused ? 0 : 1);
  }
  EXPECT_TRUE(carries_new_bytes(heap.data()));
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(std::system("true"), 0);
  EXPECT_TRUE(hits(heap.data()));
  EXPECT_TRUE(carries_new_bytes(heap.data()));
}

TEST_F(HostProgram, WithoutUserfaultfdIsToldOnceAndSendsUncached) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto send = [this] {
    std::vector<char> heap(buffer_size);
    return deny_userfaultfd() && carries_new_bytes(heap.data()) && !hits(heap.data());
  };
  EXPECT_EXIT(::_exit(send() ? 0 : 1), testing::ExitedWithCode(0),
              "^[^\n]*userfaultfd is not available[^\n]*FI_WEFT_REGISTRATION_CACHE[^\n]*\n$");
}

TEST_F(HostProgram, OnAKernelThatCouldLetTheCacheGoStaleIsToldOnceAndSendsUncached) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto send = [this] {
    std::vector<char> heap(buffer_size);
    return ::personality(UNAME26) != -1 && carries_new_bytes(heap.data()) && !hits(heap.data());
  };
  EXPECT_EXIT(::_exit(send() ? 0 : 1), testing::ExitedWithCode(0),
              "^[^\n]*under Linux 2.6[^\n]*could go stale[^\n]*needs Linux 5.15[^\n]*\n$");
}

}  // namespace
}  // namespace weft::memory
