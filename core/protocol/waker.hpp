#pragma once

#include "core/peer/transport.hpp"
#include "core/protocol/partner.hpp"

namespace weft::protocol {

/// Wakes the service thread of a peer that leaves requests unanswered.
///
/// Marking each request as solicited would interrupt a peer that polls. So a wake-up follows only
/// once nothing has moved for much longer than a round trip. It may be lost, and is repeated a few
/// times, after which the peer's own checks have come round.
class Waker {
 public:
  explicit Waker(peer::Transport& transport) : transport_(transport) {}

  void on_request(Partner& peer) {
    Accesses& accesses = peer.use_accesses();
    if (accesses.unanswered++ != 0) return;
    accesses.patience = {};
    if (!accesses.awaited.is_linked()) awaited_.push_back(accesses);
  }
  static void on_answer(Partner& peer) { --peer.accesses->unanswered; }

  void tick(Time now);
  Time deadline() const;
  void mark_awaited() {
    for (Accesses& accesses : awaited_) accesses.peer.silence.awaited |= accesses.unanswered != 0;
  }

 private:
  peer::Transport& transport_;
  List<Accesses, &Accesses::awaited> awaited_;
  Time next_scan_;
};

}  // namespace weft::protocol
