#include "core/msg/gate.hpp"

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

Gate::Gate(bool thread_safe)
    : thread_safe_(thread_safe), biased_(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void Gate::lock() {
  mutex_.lock();
  if (thread_safe_) {
    if (first_thread_.load() == pthread_t{}) first_thread_.store(::pthread_self());
    if (first_thread_.load() != ::pthread_self()) close_side_for_good();
  }
  door().open.store(false, std::memory_order_relaxed);
}

void Gate::close_side_for_good() {
  biased_ = false;
  if (side_.open.load() && side_.open.exchange(false) &&
      !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // For the flag to show.
  }
  while (side_.inside.load(std::memory_order_acquire)) std::this_thread::yield();
}

// If the fence is denied, the gate stays closed for good, and the flag shows by the next attempt.
bool Gate::try_lock() {
  if (!mutex_.try_lock()) return false;
  const bool was_open = door().open.exchange(false);
  if (was_open && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    biased_ = false;
  } else if (!door().inside.load(std::memory_order_acquire)) {
    return true;
  } else if (was_open) {
    reopen();
  }
  mutex_.unlock();
  return false;
}

}  // namespace weft::msg
