#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/clock.hpp"
#include "weft/verbs_types.hpp"

namespace weft::lane {

/// Keeps broken queue pairs until the receives that they took from a shared queue are back.
///
/// Destroying a queue pair wipes its completions, and with them the buffers that they name. The HCA
/// raises LAST_WQE_REACHED after the last of them, and then they have only to be polled. Soft-RoCE
/// never raises it, so the wait has a limit.
template <typename QueuePair>
class Draining {
 public:
  static constexpr Duration time_to_poll = std::chrono::milliseconds(10);
  static constexpr Duration longest_wait = std::chrono::seconds(2);

  void add(QueuePair queue_pair, bool has_reached_last_wqe, Time now) {
    entries_.push_back(
        {std::move(queue_pair), now + (has_reached_last_wqe ? time_to_poll : longest_wait)});
  }

  void on_last_wqe(verbs::QpNumber number, Time now) {
    for (Entry& entry : entries_) {
      if (entry.queue_pair.number() == number) entry.due = std::min(entry.due, now + time_to_poll);
    }
  }

  /// Call when no receive completion is waiting.
  void destroy_due(Time now) {
    if (!entries_.empty())
      std::erase_if(entries_, [&](const Entry& one) { return one.due <= now; });
  }

  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    QueuePair queue_pair;
    Time due;
  };

  std::vector<Entry> entries_;
};

}  // namespace weft::lane
