#pragma once

#include <set>
#include <unordered_map>

#include "core/protocol/outbox.hpp"
#include "core/protocol/waker.hpp"

// A peer accesses a pinned region by itself once it has a grant for the piece that it touches.
//
//   a checked access that wants a grant →
//                                       ← grant: the piece's bounds, address and keys
//   RDMA, or single copies
//                                       ← revoke
//   revoked, once none is under way     →        the keys end
//
// The keys outlast the exchange because an HCA may give the same to another buffer at once. Within
// a node there is no exchange: the owner starts a new epoch in shared memory, which ends all that
// it has granted to that peer.
namespace weft::protocol {

/// The owner's side.
class Grantor {
 public:
  Grantor(peer::Transport& transport, Completions& completions, Outbox& outbox, Waker& waker,
          RegionTable::Impl& regions)
      : transport_(transport),
        completions_(completions),
        outbox_(outbox),
        waker_(waker),
        regions_(regions) {}

  /// The peer has accessed this range, and wants a grant.
  void on_request(Partner& peer, const RemoteRange& range);
  void on_revoked(Partner& peer, memory::Generation piece);
  void fail(Partner& peer);

  std::vector<memory::Generation> granted() const;
  /// After either of these, make progress until is_revoking is false or patience ends, and then
  /// call finish_revoking.
  void revoke(std::span<const memory::Generation> pieces);
  /// Grants no more. Only neighbours are stopped: the connections of the rest are about to end.
  void close();
  bool is_revoking();
  void finish_revoking();

 private:
  struct Granted {
    RegionKey key = 0;
    std::uint64_t base = 0;
    memory::RailKeys keys;
    bool is_unpinnable = false;
    std::set<Partner*> holders;
  };

  void stop_neighbour(Partner& peer);

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  Waker& waker_;
  RegionTable::Impl& regions_;
  std::unordered_map<memory::Generation, Granted> granted_;
  bool is_closed_ = false;

  // While revoking.
  std::vector<memory::RailKeys> ending_;
  std::set<std::pair<Partner*, memory::Generation>> unanswered_;
  std::vector<Partner*> writers_;
};

}  // namespace weft::protocol
