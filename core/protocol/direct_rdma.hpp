#pragma once

#include "core/protocol/direct_ending.hpp"
#include "core/protocol/outbox.hpp"

namespace weft::protocol {

/// Reads and writes granted regions by RDMA.
///
/// An access that is cut short is made again as a checked one, once the peer has severed the broken
/// connection: a late packet of a write could otherwise undo a later write. Among those that keep
/// their order, only writes follow writes and reads follow reads, since no read may be repeated
/// after a later write has taken effect.
class DirectRdma {
 public:
  DirectRdma(peer::Transport& transport, Outbox& outbox, DirectEnding& ending)
      : transport_(transport), outbox_(outbox), ending_(ending) {}

  DirectStart start(Partner& peer, const DirectOperation& operation, const Grant& grant,
                    bool is_ordered);
  /// Tells the peer once no access to the piece is under way.
  void let_go(Accesses& accesses, memory::Generation piece) {
    accesses.revoked.push_back(piece);
    mark_busy(accesses);
  }

  bool has_work() const { return !busy_.empty(); }
  bool is_idle() const { return accesses_.empty(); }
  /// True if anything has started or ended.
  bool progress();
  void fail(Partner& peer);
  void mark_awaited();

 private:
  bool advance(RdmaAccess& access);
  bool advance(Accesses& accesses);
  void on_request_ended(RdmaAccess& access, bool succeeded);
  void destroy(RdmaAccess& access);
  void mark_busy(Accesses& accesses) {
    if (!accesses.busy.is_linked()) busy_.push_back(accesses);
  }

  peer::Transport& transport_;
  Outbox& outbox_;
  DirectEnding& ending_;
  Transfers<RdmaAccess> accesses_;
  List<Accesses, &Accesses::busy> busy_;
};

}  // namespace weft::protocol
