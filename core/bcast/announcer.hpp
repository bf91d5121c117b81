#pragma once

#include "core/base/clock.hpp"
#include "core/bcast/tree.hpp"

namespace weft::bcast {

/// Guards against the loss of a leader's last fragment, which no later one would reveal.
///
/// While the group is silent it multicasts announcements at growing intervals. The last one goes
/// over the tree instead, whose lanes repeat it until it is acknowledged. A later fragment from
/// another leader hands the duty to that one, so a busy group announces nothing.
class Announcer {
 public:
  static constexpr int multicast_rounds = 4;

  Announcer(const Position& position, Network& network) : position_(position), network_(network) {}

  /// This leader answers for the fragments before `end`, and has just been sending.
  void restart(Sequence end, Time now) {
    end_ = end;
    last_sent_ = now;
    rounds_ = 0;
  }

  /// Someone else answers for the fragments before `end`, or everyone has them.
  void covered(Sequence end) {
    if (end >= end_) last_sent_ = never;
  }

  Time deadline(Duration patience) const {
    return last_sent_ == never ? never : last_sent_ + patience * (1 << rounds_);
  }

  void advance(Time now, Duration patience) {
    if (now < deadline(patience)) return;
    if (rounds_ == multicast_rounds) return conclude();
    network_.multicast(announcement());
    last_sent_ = now;
    ++rounds_;
  }

  /// Goes straight to the reliable announcement, if one is owed.
  void conclude() {
    if (last_sent_ == never) return;
    network_.send_to_each(position_.remote_edges(), announcement());
    last_sent_ = never;
  }

 private:
  Packet announcement() const {
    return {.kind = Kind::announce, .sequence = end_, .subject = position_.self()};
  }

  const Position& position_;
  Network& network_;
  Sequence end_ = 0;
  Time last_sent_ = never;
  int rounds_ = 0;
};

}  // namespace weft::bcast
