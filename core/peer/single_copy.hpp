#pragma once

#include "core/lane/shm_lane.hpp"
#include "core/peer/peer.hpp"

namespace weft::peer {

/// Moves large buffers between two processes of a node with one copy, through the kernel.
class SingleCopy {
 public:
  /// `shm` is null if the endpoint has no such lane.
  SingleCopy(const std::unique_ptr<lane::ShmLane>& shm, const Settings& settings)
      : shm_(shm), settings_(settings) {}

  /// Whether the peer is told where a buffer lies.
  bool may_expose_to(const Peer& peer) const {
    return peer.outlet == Outlet::shm && settings_.single_copy;
  }
  /// Whether the peer had better copy a message of this size than be sent it.
  static bool is_faster(const Peer& peer, std::size_t size) {
    return peer.outlet == Outlet::shm && peer.reach.shm->prefers_single_copy(size);
  }
  static bool reaches(const Peer& peer) {
    return peer.reach.shm != nullptr && peer.reach.shm->can_copy;
  }

  /// These give false on failure.
  static bool read(Peer& peer, std::span<std::byte> into, std::uint64_t from) {
    return reaches(peer) &&
           lane::ShmLane::copy_from(*peer.reach.shm, into.data(), from, into.size());
  }
  static bool write(Peer& peer, ByteView from, std::uint64_t into) {
    return lane::ShmLane::copy_to(*peer.reach.shm, from.data(), into, from.size());
  }
  /// Makes a write that the failed peer has already aimed move nothing.
  static void bar_writes(Peer& peer) { peer.reach.shm->reader.bar_copy(); }

  /// Whoever claims a ticket first makes the copy that it stands for. 0 is no ticket.
  std::uint32_t issue_ticket() { return shm_->issue_ticket(); }
  bool claim_own(std::uint32_t ticket) { return ticket != 0 && shm_->claim_own_ticket(ticket); }
  static bool claim_from(Peer& peer, std::uint32_t ticket) {
    return reaches(peer) && lane::ShmLane::claim_ticket(*peer.reach.shm->segment, ticket);
  }

 private:
  const std::unique_ptr<lane::ShmLane>& shm_;
  const Settings& settings_;
};

}  // namespace weft::peer
