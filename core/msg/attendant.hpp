#pragma once

#include <vector>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"
#include "core/msg/check_schedule.hpp"
#include "core/msg/engine.hpp"
#include "core/msg/gate.hpp"

namespace weft::msg {

/// Covers for an application that makes no progress, on the service thread.
///
/// While the application polls, the attendant only checks on it now and then. After a check with
/// no progress it takes over: it runs the engine, arms its descriptors, sleeps on them, and leaves
/// the gate closed. The application's next call therefore takes the slow way in, and relieves it.
class Attendant {
 public:
  Attendant(Engine& engine, Gate& gate) : engine_(engine), gate_(gate) {}
  Result<> start();
  /// Waits for the service thread to leave the engine for good.
  void stop();
  /// Something needs the engine soon. Called on the service thread.
  void summon();
  /// The engine is running its timers. Called under the gate.
  void on_tick(Time now);

  /// Holds the gate for one call of the application that could not simply enter.
  class Visit {
   public:
    explicit Visit(Attendant& attendant);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    Attendant& attendant_;
  };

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

  Engine& engine_;
  Gate& gate_;
  Descriptor wake_up_;

  // Under the gate.
  bool waiting_ = false;
  bool hand_over_ = false;
  Duration blocked_retry_{};
  std::atomic<bool> covering_{false};

  // Held by every callback, so that stop can wait for them. It guards all that follows.
  std::mutex service_mutex_;
  std::uint64_t rounds_seen_ = 0;
  CheckSchedule checks_;
  bool running_ = false;
  service::Watch timer_;
  std::vector<service::Watch> watches_;
};

}  // namespace weft::msg
