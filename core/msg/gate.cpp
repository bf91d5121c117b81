#include "core/msg/gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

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

Gate::Gate(bool biased)
    : biased_(biased && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void Gate::lock() {
  mutex_.lock();
  open_.store(false, std::memory_order_relaxed);
}

// If the fence is denied, the gate stays closed for good, and the flag shows by the next attempt.
bool Gate::try_lock() {
  if (!mutex_.try_lock()) return false;
  const bool was_open = open_.exchange(false);
  if (was_open && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    biased_ = false;
  } else if (!inside_.load(std::memory_order_acquire)) {
    return true;
  } else if (was_open) {
    reopen();
  }
  mutex_.unlock();
  return false;
}

}  // namespace weft::msg
