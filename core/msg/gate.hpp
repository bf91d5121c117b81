#pragma once

#include <pthread.h>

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
///
/// A thread-safe endpoint has a side door instead, which works alike but admits only the thread
/// that called first. A call by any other thread closes it for good.
class Gate {
 public:
  /// Unless the kernel has membarrier, neither way ever opens.
  explicit Gate(bool thread_safe);

  bool is_thread_safe() const { return thread_safe_; }

  /// False if the application must try the side door, and then lock.
  [[gnu::always_inline]] bool enter() { return front_.enter(); }
  [[gnu::always_inline]] void leave() { front_.leave(); }
  bool enter_by_side() {
    return first_thread_.load(std::memory_order_relaxed) == ::pthread_self() && side_.enter();
  }
  void leave_by_side() { side_.leave(); }

  /// For the application: closes the gate and waits.
  void lock();
  /// For the service thread: closes the gate, unless the application is inside.
  bool try_lock();
  void unlock() { mutex_.unlock(); }
  /// For the application, just before it unlocks.
  void reopen() { door().open.store(biased_, std::memory_order_release); }

 private:
  struct Door {
    std::atomic<bool> inside{false};
    std::atomic<bool> open{false};

    [[gnu::always_inline]] bool enter() {
      inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (open.load(std::memory_order_acquire)) [[likely]]
        return true;
      leave();
      return false;
    }
    [[gnu::always_inline]] void leave() { inside.store(false, std::memory_order_release); }
  };

  Door& door() { return thread_safe_ ? side_ : front_; }
  void close_side_for_good();

  Door front_;
  Door side_;
  bool thread_safe_;
  bool biased_;
  std::atomic<pthread_t> first_thread_{};
  std::mutex mutex_;
};

}  // namespace weft::msg
