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
  /// The same, and it has said that it can copy.
  bool may_grant_to(const Peer& peer) const {
    return may_expose_to(peer) && peer.reach.shm->writer.reader_can_copy();
  }
  /// Whether the peer had better copy a message of this size than be sent it.
  static bool is_faster(const Peer& peer, std::size_t size) {
    return peer.outlet == Outlet::shm && peer.reach.shm->prefers_single_copy(size);
  }
  /// The same for a message from the peer, if the way back is any guide.
  static bool is_faster_from(const Peer& peer, std::size_t size) {
    return peer.reach.shm->gauge.prefers_single_copy(size);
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
  /// The same for a region that the peer granted in `epoch`. They also fail if that has ended.
  static bool read(Peer& peer, std::span<std::byte> into, std::uint64_t from, std::uint64_t epoch) {
    return read(peer, into, from) && peers_epoch(peer) == epoch;
  }
  static bool write(Peer& peer, ByteView from, std::uint64_t into, std::uint64_t epoch) {
    return lane::ShmLane::copy_to(*peer.reach.shm, from.data(), into, from.size(), epoch);
  }
  /// The epochs of the peer's grants to this side, and of this side's to the peer.
  static std::uint64_t peers_epoch(const Peer& peer) {
    return peer.reach.shm->writer.grant_epoch();
  }
  static std::uint64_t own_epoch(const Peer& peer) { return peer.reach.shm->reader.grant_epoch(); }
  /// Starts the next. The peer needs to do nothing, but may still be in the middle of a write.
  static void end_grants(Peer& peer) { peer.reach.shm->reader.end_grants(); }
  static bool writes_without_grant(const Peer& peer) {
    return peer.reach.shm->reader.writes_without_grant();
  }
  /// Whether a frame would have to wake the peer's service thread.
  static bool is_asleep(const Peer& peer) {
    return peer.reach.shm->segment->sleeping.load(std::memory_order_relaxed);
  }
  static bool has_read_all_frames(const Peer& peer) {
    return peer.reach.shm->writer.consumed() == peer.reach.shm->writer.position();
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
