#pragma once

#include "core/base/clock.hpp"
#include "core/peer/path.hpp"

namespace weft::peer {

/// Finds the paths to one peer that work, and chooses the best, as a pure state machine.
///
/// A search probes every candidate until the first answer, and then for a grace period more. The
/// grace is long if the present path may still work, so that a peer that was merely slow, or a few
/// lost probes, move nothing. While a better candidate stays silent, searches recur, for ever.
///
/// Each probe carries its sender's ports, so a search also tells the peer of any change in them.
class PathSearch {
 public:
  static constexpr Duration probe_interval = std::chrono::milliseconds(20);
  static constexpr Duration longest_probe_interval = std::chrono::milliseconds(250);
  static constexpr Duration grace = std::chrono::milliseconds(200);
  /// After this long with no answer, what the peer last said of its ports is doubted.
  static constexpr Duration trust = std::chrono::milliseconds(300);
  static constexpr Duration first_retry = std::chrono::seconds(1);
  static constexpr Duration longest_retry = std::chrono::seconds(32);

  Path path() const { return path_; }
  /// As of the last search that ended.
  PathSet working() const { return working_; }
  bool is_searching() const { return started_ != never; }
  std::uint32_t round() const { return round_; }
  /// How long the search has had no answer.
  Duration unanswered_for(Time now) const {
    return is_searching() && answered_.empty() ? now - started_ : Duration{};
  }

  /// The ports of either side have changed, or are new to this search.
  void on_ports(Candidates candidates, Time now);
  /// There is reason to doubt the present path, or to look for more. Harmless during a search.
  void start(Time now);
  void on_answer(Path path, std::uint32_t round, Time now);

  struct Step {
    PathSet probes = {};
    bool has_ended = false;  ///< `path` and `working` are new.
  };
  Step on_time(Time now);
  Time deadline() const { return std::min(next_probe_, end_); }

 private:
  void restart(Time now);
  void finish(Time now);

  Candidates candidates_;
  PathSet answered_;
  PathSet working_;
  Path path_;
  std::uint32_t round_ = 0;
  Time started_ = never;
  Time next_probe_ = never;
  Time end_ = never;
  Duration interval_{};
  Duration retry_ = first_retry;
};

}  // namespace weft::peer
