#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/base/clock.hpp"

namespace weft::lane {

/// Decides, for one receiver, from which size a single copy beats two through the pool.
///
/// A single copy costs a system call and a round trip, whatever the cores. The pool's cost is the
/// sender's: it must take every cache line back from the core that last read it, and that runs
/// at 30 GB/s between some cores and at 2 GB/s between others. So some frames are timed.
///
/// Where it is fast, the cores share a cache. The kernel copies page by page, and is then the
/// slower way at any size, unless the sender is free to copy half.
class CopyGauge {
 public:
  /// Up to this size a message always goes through the pool, and from it a frame is worth timing.
  static constexpr std::size_t least_limit = 4096;
  /// From this limit on, the cores count as near. It stands for 16 GB/s at the default cost.
  static constexpr std::size_t near_limit = 56 << 10;
  /// Timing needs traffic through the pool, so some longer messages go there anyway: one in this
  /// many at the limit, and fewer of those that would lose more by it.
  static constexpr std::size_t probe_interval = 32;

  CopyGauge() = default;
  /// `fixed_cost` is what a single copy costs before its first byte.
  explicit CopyGauge(Duration fixed_cost) : fixed_cost_(fixed_cost) {
    limit_ = bytes_in_fixed_cost(first_guess_size, first_guess_time);
  }

  /// Writing `size` bytes over what the receiver had read took `time`. The limit follows in small
  /// steps, since one interrupt can make a frame look a hundred times slower.
  void note(std::size_t size, Duration time) {
    limit_ = std::clamp(bytes_in_fixed_cost(size, time), limit_ - limit_ / 4, limit_ + limit_ / 4);
  }

  bool prefers_single_copy(std::size_t size) {
    if (size <= limit_ || limit_ >= near_limit) return false;
    if (++longer_messages_ * limit_ < probe_interval * size) return true;
    longer_messages_ = 0;
    return false;
  }

 private:
  static constexpr std::size_t first_guess_size = 8192;
  static constexpr Duration first_guess_time = std::chrono::nanoseconds(500);

  std::size_t bytes_in_fixed_cost(std::size_t size, Duration time) const {
    return std::max<std::size_t>(size * fixed_cost_ / std::max(time, Duration(1)), least_limit);
  }

  Duration fixed_cost_{};
  std::size_t limit_ = least_limit;
  std::size_t longer_messages_ = 0;
};

}  // namespace weft::lane
