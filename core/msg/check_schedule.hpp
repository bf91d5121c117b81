#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/clock.hpp"

namespace weft::msg {

/// When the service thread next checks whether the application is polling.
///
/// Each check takes a core from a busy rank, and in a large job every rank waits for the one that
/// was interrupted. So checks thin out while they find progress, and from then on the application
/// itself puts the next one off, as one feeds a watchdog. Calls must not overlap, except for
/// is_near.
class CheckSchedule {
 public:
  static constexpr Duration shortest = std::chrono::milliseconds(1);
  static constexpr Duration longest = std::chrono::milliseconds(16);
  static constexpr Duration margin = std::chrono::milliseconds(4);

  /// The service thread has taken over.
  void restart() {
    interval_ = shortest;
    postponed_ = false;
    near_from_.store(never, std::memory_order_relaxed);
  }

  /// A check has found progress. Gives the time of the next.
  Time after_progress(Time now) {
    // The application has stopped putting it off, so it has probably left since that progress.
    if (std::exchange(postponed_, false)) return now + margin;
    interval_ = std::min(2 * interval_, longest);
    return interval_ == longest ? plan_longest(now) : now + interval_;
  }

  /// Whether a polling application should call postpone.
  bool is_near(Time now) const { return now >= near_from_.load(std::memory_order_relaxed); }
  /// Gives the new time of the check.
  Time postpone(Time now) {
    postponed_ = true;
    return plan_longest(now);
  }

 private:
  Time plan_longest(Time now) {
    near_from_.store(now + longest - margin, std::memory_order_relaxed);
    return now + longest;
  }

  Duration interval_ = shortest;
  bool postponed_ = false;
  std::atomic<Time> near_from_{never};
};

}  // namespace weft::msg
