#include "core/peer/path_search.hpp"

#include <algorithm>

namespace weft::peer {

void PathSearch::on_ports(Candidates candidates, Time now) {
  candidates_ = candidates;
  working_ = working_ & candidates.likely;
  retry_ = first_retry;
  restart(now);
}

void PathSearch::start(Time now) {
  if (!is_searching()) restart(now);
}

void PathSearch::restart(Time now) {
  ++round_;
  answered_ = {};
  started_ = next_probe_ = now;
  end_ = never;
  interval_ = probe_interval;
}

void PathSearch::on_answer(Path path, std::uint32_t round, Time now) {
  if (round != round_ || !is_searching() || !candidates_.possible.contains(path)) return;
  if (answered_.empty()) {
    end_ = now + (candidates_.likely.contains(path_) ? grace : 2 * probe_interval);
    interval_ = probe_interval;
    next_probe_ = now + interval_;
  }
  answered_.add(path);
  if (answered_.includes(candidates_.likely)) end_ = now;
}

PathSearch::Step PathSearch::on_time(Time now) {
  if (now >= end_) {
    finish(now);
    return {.has_ended = true};
  }
  if (now < next_probe_) return {};
  start(now);
  const bool doubts = candidates_.likely.empty() || unanswered_for(now) >= trust;
  next_probe_ = now + interval_;
  if (answered_.empty()) interval_ = std::min(2 * interval_, longest_probe_interval);
  return {.probes = (doubts ? candidates_.possible : candidates_.likely) - answered_};
}

void PathSearch::finish(Time now) {
  working_ = answered_;
  path_ = working_.best_first().front();
  started_ = end_ = next_probe_ = never;
  if (candidates_.likely.empty() || candidates_.likely.best_first().front() == path_) return;
  next_probe_ = now + retry_;
  retry_ = std::min(2 * retry_, longest_retry);
}

}  // namespace weft::peer
