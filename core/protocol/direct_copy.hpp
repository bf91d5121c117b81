#pragma once

#include "core/protocol/direct_ending.hpp"

namespace weft::protocol {

/// Reads and writes a neighbour's granted regions by single copies.
///
/// A neighbour that polls can make them faster: a short access costs less through the rings than a
/// system call, and two cores copy a long one in half the time. So it is invited to assist, and
/// both race for a ticket. This side takes a short access back once a whole tick has passed with no
/// answer, and the second half of a long one when it has copied the first. So it never waits for a
/// neighbour that computes, and never wakes one.
class DirectCopy {
 public:
  DirectCopy(peer::Transport& transport, DirectEnding& ending)
      : transport_(transport), ending_(ending) {}

  /// For an access that need not keep its order.
  DirectStart start(Partner& peer, const DirectOperation& operation, const Grant& grant);
  /// False if the packet makes no sense.
  bool on_assisted(Partner& peer, ByteView packet);

  bool is_idle() const;
  /// True if it took anything back.
  bool tick();
  void fail(Partner& peer);
  void mark_awaited();

 private:
  bool invite(Partner& peer, Invitation& invitation);
  void await_answer(Partner& peer, const Invitation& invitation);
  static bool copy(Partner& peer, const Invitation& access, std::size_t from, std::size_t until);
  bool take_back_first(Partner& peer);

  peer::Transport& transport_;
  DirectEnding& ending_;
  List<Accesses, &Accesses::inviting> inviting_;
};

}  // namespace weft::protocol
