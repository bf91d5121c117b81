#pragma once

#include <cstddef>

namespace weft::bench {

/// Measurements between the first and the last rank. All ranks call each; rank 0 has the result.
/// Each repeats a batch for about `seconds` and takes the median batch.
class Pair {
 public:
  explicit Pair(double seconds);

  bool is_first() const { return rank_ == 0; }

  /// Microseconds for one message: half a round trip.
  double latency(std::size_t size) const;

  /// Microseconds for both ranks to exchange `size` bytes that lie in blocks of 32 with gaps of 32.
  double vector_exchange(std::size_t size) const;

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
  bool takes_part() const { return rank_ == 0 || rank_ == last_; }

  /// Seconds for one call of `step`, which both ranks must call equally often.
  template <typename Step>
  double time_of(Step step) const;

  double seconds_;
  int rank_ = 0;
  int last_ = 0;
  int partner_ = 0;
};

/// A barrier in which the waiting ranks sleep, so that they leave the cores to the pair.
void rest_until_all_arrive();

}  // namespace weft::bench
