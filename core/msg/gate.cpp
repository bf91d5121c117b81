#include "core/msg/gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::msg {
namespace {

bool membarrier(int command) { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Gate::Gate(bool biased)
    : biased_(biased && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void Gate::lock() {
  mutex_.lock();
  open_.store(false, std::memory_order_relaxed);
}

bool Gate::try_lock() {
  if (!mutex_.try_lock()) return false;
  if (!open_.exchange(false)) return true;
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) && !inside_.load(std::memory_order_acquire)) {
    return true;
  }
  open_.store(true, std::memory_order_release);
  mutex_.unlock();
  return false;
}

}  // namespace weft::msg
