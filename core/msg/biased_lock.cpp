#include "core/msg/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "core/base/error.hpp"
#include "core/base/log.hpp"

namespace weft::msg {
namespace {

bool membarrier(int command) {
  if (::syscall(SYS_membarrier, command, 0, 0) == 0) return true;
  fall_back("membarrier",
            fmt::format("membarrier is denied ({}), so every call takes a lock, which is slower. "
                        "Allow it in the container's seccomp profile",
                        describe_errno(errno)));
  return false;
}

}  // namespace

BiasedLock::BiasedLock(bool thread_safe)
    : thread_safe_(thread_safe), biased_(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void BiasedLock::lock() {
  mutex_.lock();
  if (thread_safe_) {
    if (first_thread_.load() == pthread_t{}) first_thread_.store(::pthread_self());
    if (first_thread_.load() != ::pthread_self()) end_thread_bias();
  }
  bias().open.store(false, std::memory_order_relaxed);
}

void BiasedLock::end_thread_bias() {
  biased_ = false;
  if (for_thread_.open.load() && for_thread_.open.exchange(false) &&
      !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // For the flag to show.
  }
  while (for_thread_.inside.load(std::memory_order_acquire)) std::this_thread::yield();
}

// If the fence is denied, the bias stays revoked for good, and the flag shows by the next attempt.
bool BiasedLock::try_lock() {
  if (!mutex_.try_lock()) return false;
  const bool was_open = bias().open.exchange(false);
  if (was_open && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    biased_ = false;
  } else if (!bias().inside.load(std::memory_order_acquire)) {
    return true;
  } else if (was_open) {
    restore_bias();
  }
  mutex_.unlock();
  return false;
}

}  // namespace weft::msg
