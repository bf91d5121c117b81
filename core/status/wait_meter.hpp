#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/clock.hpp"

namespace weft::status {

/// Tells how long an application polls, from the times of every few hundredth poll. It reads no
/// clock.
///
/// A short gap between two of those was spent polling. A long one was too if the thread only lost
/// its processor. If it has also computed or slept, the time that it stood in the run queue is
/// divided as its processor time is, apart from what the switches themselves have cost.
class WaitMeter {
 public:
  static constexpr Duration sample_period = std::chrono::milliseconds(2);

  /// The thread's, so far.
  struct Usage {
    Duration processor_time{};
    std::int64_t sleeps = 0;
    std::int64_t preemptions = 0;
    Duration queued{};  ///< Ready to run, with no processor.
  };

  struct Sample {
    Duration waited{};
    Duration computed{};  ///< Processor time that polling does not explain.
  };

  explicit WaitMeter(Time now) : last_poll_(now) {}

  /// True if it is time to call sample. `fruitless_polls` is 0 if the gap has seen any work.
  bool on_poll(Time now, std::uint64_t fruitless_polls) {
    const Duration gap = now - std::exchange(last_poll_, now);
    const Duration polling =
        std::max(longest_short_gap, static_cast<std::int64_t>(fruitless_polls) * slowest_poll);
    if (gap > polling) {
      long_gaps_ += gap;
      polling_in_long_gaps_ += polling;
    } else {
      short_gaps_ += gap;
    }
    return short_gaps_ + long_gaps_ >= sample_period;
  }

  /// Divides the time since the last sample.
  Sample sample(const Usage& usage) {
    const Usage before = std::exchange(usage_, usage);
    const Duration short_gaps = std::exchange(short_gaps_, {});
    const Duration long_gaps = std::exchange(long_gaps_, {});
    const Duration used = usage.processor_time - before.processor_time;
    const Duration polled = short_gaps + std::exchange(polling_in_long_gaps_, {});
    const Duration switched = (usage.preemptions - before.preemptions) * slowest_switch;
    const Duration computed = std::max(used - polled - switched, Duration{});
    if (usage.sleeps == before.sleeps && computed == Duration{}) return {short_gaps + long_gaps};
    const double polling = 1.0 * polled / (polled + computed);
    const auto queued = duration_cast<Duration>((usage.queued - before.queued) * polling);
    return {short_gaps + std::clamp(queued, Duration{}, long_gaps), computed};
  }

  const Usage& usage() const { return usage_; }
  Time last_poll() const { return last_poll_; }

 private:
  static constexpr Duration longest_short_gap = std::chrono::microseconds(200);
  /// A round of MPICH's progress engine can take over a microsecond.
  static constexpr Duration slowest_poll = std::chrono::microseconds(4);
  /// On a crowded node Open MPI yields after each poll, and comes back to cold caches. A thread
  /// that computes keeps its processor for several times as long.
  static constexpr Duration slowest_switch = std::chrono::microseconds(200);

  Time last_poll_;
  Duration short_gaps_{};
  Duration long_gaps_{};
  Duration polling_in_long_gaps_{};  ///< At most.
  Usage usage_;
};

}  // namespace weft::status
