#include "core/msg/biased_lock.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace weft::msg {
namespace {

/// Adds one to `count` as a call of the application would. True if it took no lock.
bool visit(BiasedLock& gate, long& count) {
  if (gate.enter()) {
    ++count;
    gate.leave();
    return true;
  }
  if (gate.enter_as_first_thread()) {
    ++count;
    gate.leave_as_first_thread();
    return true;
  }
  const std::lock_guard lock(gate);
  ++count;
  gate.restore_bias();
  return false;
}

TEST(BiasedLock, LetsTheFirstThreadInWithoutALockUntilASecondCalls) {
  BiasedLock gate(true);
  long count = 0;
  EXPECT_FALSE(visit(gate, count));
  EXPECT_TRUE(visit(gate, count));
  std::thread([&] { EXPECT_FALSE(visit(gate, count)); }).join();
  EXPECT_FALSE(visit(gate, count));
  EXPECT_FALSE(visit(gate, count));
}

TEST(BiasedLock, KeepsOneThreadOutWhileAnotherIsInside) {
  constexpr long visits = 2000;
  for (int round = 0; round < 100; ++round) {
    BiasedLock gate(true);
    long count = 0;
    long served = 0;
    visit(gate, count);
    std::thread other([&] {
      for (int attempt = 0; attempt < round % 10; ++attempt) {
        if (const std::unique_lock lock(gate, std::try_to_lock); lock) ++count, ++served;
      }
      for (long i = 0; i < visits; ++i) visit(gate, count);
    });
    for (long i = 0; i < visits; ++i) visit(gate, count);
    other.join();
    ASSERT_EQ(count, 1 + 2 * visits + served);
  }
}

}  // namespace
}  // namespace weft::msg
