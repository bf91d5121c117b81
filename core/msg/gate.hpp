#pragma once

#include <atomic>
#include <mutex>

namespace weft::msg {

/// An endpoint's lock, biased towards the application.
///
/// A locked instruction would wait for the last message's cache line to arrive, and cost more
/// than the send. So while the gate is open, the application only raises a flag. The service
/// thread closes the gate and then has the kernel fence the other threads (membarrier), after
/// which either it sees the flag or the application sees the closed gate. While the gate is
/// closed, both use the mutex.
class Gate {
 public:
  /// Unless `biased`, and the kernel has membarrier, the gate never opens.
  explicit Gate(bool biased);

  /// False if the application must use lock instead.
  [[gnu::always_inline]] bool enter() {
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (open_.load(std::memory_order_acquire)) [[likely]]
      return true;
    leave();
    return false;
  }
  [[gnu::always_inline]] void leave() { inside_.store(false, std::memory_order_release); }

  /// For the application: closes the gate and waits.
  void lock();
  /// For the service thread: closes the gate, unless the application is inside.
  bool try_lock();
  void unlock() { mutex_.unlock(); }
  /// For the application, just before it unlocks.
  void reopen() { open_.store(biased_, std::memory_order_release); }

 private:
  std::atomic<bool> inside_{false};
  std::atomic<bool> open_{false};
  bool biased_;
  std::mutex mutex_;
};

}  // namespace weft::msg
