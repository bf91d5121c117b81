#pragma once

#include "core/protocol/outbox.hpp"

// The rendezvous protocol moves bytes only once their receiver has a place for them.
//
//   request to send →        the receiver reads them: by RDMA, or within a node by a single copy
//                   ← fin
//
//   request to send →        it cannot, or a read has failed
//                   ← clear to send
//   reply, fragments →
//                   ← fin
namespace weft::protocol {

/// The sending side, once the outbox has sent its request.
class RendezvousSender {
 public:
  RendezvousSender(peer::Transport& transport, Outbox& outbox, RegionTable::Impl& regions,
                   const Settings& settings);

  /// Longer messages wait for their receive.
  std::size_t eager_limit(const Partner& peer) const {
    return transport_.is_neighbour(peer) ? shm_eager_limit_ : eager_limit_;
  }
  /// Whether this many bytes of a read or a write go by rendezvous.
  bool suits_access(const Partner& peer, std::uint64_t length) const {
    return length > max_ordered_size &&
           (length > eager_limit(peer) || peer::SingleCopy::is_faster(peer, length));
  }

  // These return false if the packet makes no sense.
  /// Also for any other transfer that wants one.
  bool on_fin(Partner& peer, const Control& fin);
  bool on_clear_to_send(Partner& peer, const Control& clear);
  bool on_verify(Partner& peer, const Control& verify);
  bool on_share(Partner& peer, const Control& share);

 private:
  void end(Outgoing& transfer, std::uint64_t fetched, Status status);

  peer::Transport& transport_;
  Outbox& outbox_;
  RegionTable::Impl& regions_;
  std::size_t eager_limit_;
  std::size_t shm_eager_limit_;
};

}  // namespace weft::protocol
