#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace weft::msg {

/// An endpoint's lock, biased towards the application.
///
/// A locked instruction would wait for the last message's cache line to arrive, and cost more
/// than the send. So while the lock is biased, the application only raises a flag. The service
/// thread revokes the bias and then has the kernel fence the other threads (membarrier), after
/// which either it sees the flag or the application sees the revocation. From then on both use the
/// mutex, until the application restores the bias.
///
/// A thread-safe endpoint has a second bias instead, which works alike but admits only the thread
/// that called first. A call by any other thread revokes it for good.
class BiasedLock {
 public:
  /// Unless the kernel has membarrier, it is never biased.
  explicit BiasedLock(bool thread_safe);

  bool is_thread_safe() const { return thread_safe_; }

  /// False if the application must try the other bias, and then lock.
  [[gnu::always_inline]] bool enter() { return plain_.enter(); }
  [[gnu::always_inline]] void leave() { plain_.leave(); }
  bool enter_as_first_thread() {
    return first_thread_.load(std::memory_order_relaxed) == ::pthread_self() && for_thread_.enter();
  }
  void leave_as_first_thread() { for_thread_.leave(); }

  /// For the application: revokes the bias and waits.
  void lock();
  /// For the service thread: revokes the bias, unless the application is inside.
  bool try_lock();
  void unlock() { mutex_.unlock(); }
  /// For the application, just before it unlocks.
  void restore_bias() { bias().open.store(biased_, std::memory_order_release); }

 private:
  struct Bias {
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

  Bias& bias() { return thread_safe_ ? for_thread_ : plain_; }
  void end_thread_bias();

  Bias plain_;
  Bias for_thread_;
  bool thread_safe_;
  bool biased_;
  std::atomic<pthread_t> first_thread_{};
  std::mutex mutex_;
};

}  // namespace weft::msg
