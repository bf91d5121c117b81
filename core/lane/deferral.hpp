#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/base/clock.hpp"

namespace weft::lane {

/// Puts off the ud lane's acknowledgements and probes while a process goes round many peers, as a
/// pure state machine.
///
/// In an all-to-all, a frame that an acknowledgement could ride on is certain to come, but only a
/// round later. A lost frame soon stops such a job. So the timers wait for as long as new frames
/// keep leaving at their usual pace, and acknowledgements wait less than the probes for them. They
/// do not wait on a network that has just lost something.
class Deferral {
 public:
  static constexpr std::size_t fewest_peers = 32;

  void on_frame_sent() { has_sent_ = true; }
  void on_loss() { has_lost_ = true; }

  /// Call before the timers run.
  void on_time(Time now, std::size_t peers) {
    if (std::exchange(has_lost_, false)) lossy_until_ = now + memory_of_loss;
    applies_ = peers >= fewest_peers && now >= lossy_until_;
    if (!std::exchange(has_sent_, false)) return;
    const Duration gap = std::min(now - std::exchange(last_frame_, now), longest_quiet);
    pace_ += (gap - pace_) / 16;
  }

  /// When a timer that would expire at `deadline` does.
  Time of_acknowledgement(Time deadline) const { return put_off(deadline, 1); }
  Time of_probe(Time deadline) const { return put_off(deadline, 2); }

 private:
  static constexpr Duration longest_quiet = std::chrono::milliseconds(250);
  static constexpr Duration longest_delay = std::chrono::seconds(2);
  static constexpr Duration memory_of_loss = std::chrono::seconds(10);

  Time put_off(Time deadline, int factor) const {
    if (!applies_ || deadline == never) return deadline;
    const Duration quiet = factor * std::min(16 * pace_, longest_quiet);
    return std::clamp(last_frame_ + quiet, deadline + quiet / 4, deadline + factor * longest_delay);
  }

  Duration pace_{};
  Time last_frame_;
  Time lossy_until_;
  bool has_sent_ = false;
  bool has_lost_ = false;
  bool applies_ = false;
};

}  // namespace weft::lane
