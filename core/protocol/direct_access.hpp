#pragma once

#include "core/protocol/direct_copy.hpp"
#include "core/protocol/direct_rdma.hpp"

namespace weft::protocol {

/// Keeps the grants that peers have given, and starts the reads and writes that they cover;
/// grantor.hpp has the exchange. Each range is checked here, so the HCA never sees a wrong key.
///
/// An access that keeps its order goes by RDMA only while the peer has nothing to answer, and never
/// by a single copy.
class DirectAccess {
 public:
  DirectAccess(peer::Transport& transport, Outbox& outbox, DirectEnding ending)
      : transport_(transport),
        ending_(std::move(ending)),
        copies_(transport, ending_),
        rdma_(transport, outbox, ending_) {}

  static bool is_ordered(std::uint64_t size, Flags flags) {
    return size <= max_ordered_size && !has(flags, Flags::unordered);
  }
  /// Whether a checked access that keeps its order must wait.
  static bool holds_order(const Partner& peer) {
    return peer.accesses && peer.accesses->ordered_count != 0;
  }

  DirectCopy& copies() { return copies_; }
  DirectRdma& rdma() { return rdma_; }
  bool is_idle() const { return copies_.is_idle() && rdma_.is_idle(); }

  DirectStart start(Partner& peer, Operation operation, const Access& access);
  // These return false if the packet makes no sense.
  bool on_grant(Partner& peer, const Grant& grant);
  bool on_revoke(Partner& peer, const Control& revoke);
  void fail(Partner& peer);
  void mark_awaited();

 private:
  peer::Transport& transport_;
  DirectEnding ending_;
  DirectCopy copies_;
  DirectRdma rdma_;
};

}  // namespace weft::protocol
