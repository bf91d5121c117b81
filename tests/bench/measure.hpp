#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>

namespace weft::bench {

using Pages = std::unique_ptr<char, decltype(&std::free)>;

/// They are written to, since untouched pages all map one page of zeros, which is always cached.
Pages touched_pages(std::size_t size);

/// Measurements between the first and the last rank. All ranks call each; rank 0 has the result.
/// Each repeats a batch for about `seconds` and takes the median batch.
class Pair {
 public:
  explicit Pair(double seconds);

  bool is_first() const { return rank_ == 0; }
  bool takes_part() const { return rank_ == 0 || rank_ == last_; }
  int partner() const { return partner_; }

  /// Seconds for one call of `step`, which both ranks must call equally often.
  template <typename Step>
  double time_of(Step step) const {
    return time_of_batches([&](std::size_t steps) {
      for (std::size_t i = 0; i < steps; ++i) step();
    });
  }
  /// The same for a function that makes so many steps.
  double time_of_batches(const std::function<void(std::size_t)>& batch) const;

  /// Microseconds for one message: half a round trip.
  double latency(std::size_t size) const;

  /// Microseconds for a barrier, or a sum of `size` bytes of doubles, in a job of two ranks.
  double barrier() const;
  double allreduce(std::size_t size) const;

  /// Messages a second, sent in windows that the receiver acknowledges.
  double rate(std::size_t size) const;

  /// The same stream, in bytes a second.
  double bandwidth(std::size_t size) const { return rate(size) * static_cast<double>(size); }

  /// Microseconds for one message while `depth` receives of other tags are posted.
  double latency_behind_posted(std::size_t depth) const;

  /// The same while `depth` messages of other tags wait for their receives.
  double latency_behind_unexpected(std::size_t depth) const;

 private:
  double seconds_;
  int rank_ = 0;
  int last_ = 0;
  int partner_ = 0;
};

/// A barrier in which the waiting ranks sleep, so that they leave the cores to the pair.
void rest_until_all_arrive();

}  // namespace weft::bench
