#pragma once

#include <thread>
#include <vector>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"
#include "core/msg/biased_lock.hpp"
#include "core/msg/check_schedule.hpp"
#include "core/msg/worker.hpp"

namespace weft::msg {

/// Covers for an application that makes no progress, on the service thread.
///
/// While the application polls, this class only checks on it now and then, and when a peer asks.
/// After a check with no progress it takes over: it runs the worker, arms its descriptors, sleeps
/// on them, and revokes the lock's bias. The application's next call therefore takes the slow way
/// in, and relieves it.
class AsyncProgress {
 public:
  AsyncProgress(Worker& worker, BiasedLock& lock) : worker_(worker), lock_(lock) {}
  Result<> start();
  /// Waits for the service thread to leave the worker for good.
  void stop();
  /// Something needs the worker soon. Called on the service thread.
  void summon();
  /// The worker is running its timers. Called under the lock. False while the service thread covers
  /// for an application that is away.
  bool on_tick(Time now);
  /// The application may be about to leave with sends undone. Called under the lock.
  void check_soon();

  /// Holds the lock for one call of the application that could not simply enter.
  class Visit {
   public:
    explicit Visit(AsyncProgress& async);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    AsyncProgress& async_;
  };

  /// Runs `body` under the lock from any thread, even while the application makes calls.
  template <typename Body>
  auto intervene(Body body) {
    while (!lock_.try_lock()) std::this_thread::yield();
    const std::lock_guard lock(lock_, std::adopt_lock);
    worker_.want_chores();
    const auto result = body();
    signal_events();
    if (covering_.load()) timer_.wake_at(Clock::now() + CheckSchedule::shortest);
    return result;
  }

  /// During a visit: takes over when it ends, and makes the descriptor readable at the next event.
  void prepare_wait();
  /// During a visit: whether a thread sleeps on the descriptor.
  bool has_sleeper() const { return waiting_; }
  int wait_descriptor() const { return wake_up_.get(); }

 private:
  void on_readable();
  void check();
  void cover();
  Time next_wake(Time now);
  void signal_events();

  Worker& worker_;
  BiasedLock& lock_;
  Descriptor wake_up_;

  // Under the lock.
  bool waiting_ = false;
  bool hand_over_ = false;
  Duration blocked_retry_{};
  std::atomic<bool> covering_{false};
  std::atomic<bool> checks_soon_{false};

  // Held by every callback, so that stop can wait for them. It guards all that follows.
  std::mutex service_mutex_;
  std::uint64_t rounds_seen_ = 0;
  CheckSchedule checks_;
  Time glance_ends_;
  bool running_ = false;
  service::Watch timer_;
  std::vector<service::Watch> watches_;
};

}  // namespace weft::msg
