#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/clock.hpp"

namespace weft::peer {

/// Watches an RC send queue on a network that may lose packets, as a pure state machine.
///
/// An HCA repeats a packet at once if a later one shows the gap, but after the last packet of a
/// burst only at its time-out, which is a second. So when a queue falls quiet with work
/// unconfirmed, a probe supplies the later packet. If the queue stands still for a time-out even
/// so, loss is heavy, and the ud lane's selective repeats will do better.
///
/// Reads also stand still on a lossless network, while they wait their turn behind those of every
/// process on the node. That time is allowed on top.
///
/// An HCA that gets no answer reports an error, but Soft-RoCE can lose that report when its
/// interface goes down. The peer would still answer on ud, so nothing else would end the wait.
class StallWatch {
 public:
  static constexpr Duration period = std::chrono::milliseconds(4);
  static constexpr Duration stall = std::chrono::milliseconds(800);

  enum class Action : std::uint8_t { none, probe, leave, give_up };
  struct Facts {
    std::uint32_t posted = 0;
    std::uint32_t completed = 0;
    bool awaits_completion = false;  ///< A signalled request is outstanding.
    bool has_long_read = false;      ///< Among those; it may well take long.
    Duration backlog{};              ///< See time_to_read.
  };

  /// How long a process's outstanding reads may take while each of the node's processors runs a
  /// process that reads as much, and the link delivers half its rate.
  static Duration time_to_read(std::uint64_t bytes, double gigabits_per_second,
                               unsigned processors) {
    if (gigabits_per_second <= 0) return {};
    const std::chrono::duration<double, std::nano> alone(8.0 * static_cast<double>(bytes) /
                                                         gigabits_per_second);
    return std::chrono::duration_cast<Duration>(2 * processors * alone);
  }

  /// Call about once a period. A probe is one signalled request.
  Action check(Facts facts, Time now, Duration patience) {
    // Time in which this process did not run says nothing about the network.
    const Duration elapsed = std::min<Duration>(now - std::exchange(checked_, now), 16 * period);
    const bool is_sending = std::exchange(posted_, facts.posted) != facts.posted;
    const bool has_moved = std::exchange(completed_, facts.completed) != facts.completed;
    if (is_sending) last_work_ = facts.posted;
    const bool is_confirmed = static_cast<std::int32_t>(facts.completed - last_work_) >= 0;
    if (is_confirmed || has_moved || facts.has_long_read ||
        (is_sending && !facts.awaits_completion)) {
      const bool had_stalled = std::exchange(waited_, {}) >= stall + std::exchange(backlog_, {});
      next_probe_ = {};
      return had_stalled ? Action::leave : Action::none;
    }
    backlog_ = std::max(backlog_, facts.backlog);
    // Giving up takes a completion that does not come, so one must be asked for.
    if (!facts.awaits_completion && waited_ >= stall) return Action::probe;
    waited_ += elapsed;
    if (waited_ >= patience + backlog_) return Action::give_up;
    if (waited_ < next_probe_ || waited_ >= stall) return Action::none;
    next_probe_ = 2 * waited_;
    return Action::probe;
  }
  /// Call after a probe. It is no work to be confirmed: with slow acknowledgements, each probe
  /// would otherwise draw the next for ever.
  void on_probe(std::uint32_t posted) { posted_ = posted; }

 private:
  std::uint32_t posted_ = 0;
  std::uint32_t last_work_ = 0;
  std::uint32_t completed_ = 0;
  Time checked_;
  Duration waited_{};
  Duration backlog_{};  // The largest during this wait.
  Duration next_probe_{};
};

}  // namespace weft::peer
