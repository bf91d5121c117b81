#include "core/protocol/direct_access.hpp"

namespace weft::protocol {
namespace {

using Means = memory::RemoteBuffer::Means;

/// A peer's grants end with its epoch, or with any connection that could have used them. Those
/// that cannot use a new stripe are asked for again.
void drop_ended_grants(Accesses& accesses) {
  const Partner& peer = accesses.peer;
  const std::uint64_t epoch = peer.outlet == peer::Outlet::shm ? peer::SingleCopy::peers_epoch(peer)
                                                               : peer.connections.ended;
  if (std::exchange(accesses.epoch, epoch) != epoch) accesses.grants.clear();
  const std::uint32_t stripes = peer.connections.stripes_opened;
  if (std::exchange(accesses.stripes_seen, stripes) == stripes) return;
  std::erase_if(accesses.grants, [&](const auto& entry) {
    return peer::Rdma::lacks_stripe_key(peer, entry.second.remote, entry.second.size);
  });
}

const Grant* find_grant(Accesses& accesses, const RemoteRange& range) {
  drop_ended_grants(accesses);
  const auto found = accesses.grants.lower_bound({range.key, range.address});
  if (found == accesses.grants.end()) return nullptr;
  const Grant& grant = found->second;
  const memory::Piece piece{.size = grant.size, .base = grant.base};
  return grant.key == range.key && piece.holds(range.address, range.size) ? &grant : nullptr;
}

}  // namespace

DirectStart DirectAccess::start(Partner& peer, Operation operation, const Access& access) {
  if (access.segments.size() != 1 || access.ranges.size() != 1 || access.ranges[0].size == 0 ||
      has(access.flags, Flags::has_data) || peer.failed()) {
    return DirectStart::checked;
  }
  const DirectOperation direct{operation == Operation::write, access.flags,
                               static_cast<std::byte*>(access.segments[0].iov_base),
                               access.ranges[0], access.context};
  const bool keeps_order = is_ordered(direct.range.size, direct.flags);
  Accesses& accesses = peer.use_accesses();
  if (keeps_order && (peer.outlet == peer::Outlet::shm || accesses.unanswered != 0)) {
    return DirectStart::checked;
  }
  const Grant* grant = find_grant(accesses, direct.range);
  if (grant == nullptr) return DirectStart::wants_grant;
  if (grant->remote.means == Means::none || (direct.is_write && grant->may_write == 0)) {
    return DirectStart::checked;
  }
  return grant->remote.means == Means::rdma ? rdma_.start(peer, direct, *grant, keeps_order)
                                            : copies_.start(peer, direct, *grant);
}

bool DirectAccess::on_grant(Partner& peer, const Grant& grant) {
  const Means usable = peer.reach.is_remote ? Means::rdma : Means::process_memory;
  if ((grant.remote.means != usable && grant.remote.means != Means::none) ||
      grant.remote.key_count() > memory::max_stripes || !peer.accesses) {
    return false;
  }
  Accesses& accesses = *peer.accesses;
  drop_ended_grants(accesses);
  if (!peer.reach.is_remote &&
      (peer.outlet != peer::Outlet::shm || grant.epoch != accesses.epoch)) {
    return true;
  }
  accesses.grants.insert_or_assign({grant.key, grant.base}, grant);
  if (grant.remote.means == Means::rdma) transport_.network()->connector().want(peer);
  return true;
}

bool DirectAccess::on_revoke(Partner& peer, const Control& revoke) {
  if (!peer.reach.is_remote || !peer.accesses) return false;
  auto& grants = peer.accesses->grants;
  const auto found = grants.find({revoke.offset, revoke.address});
  if (found != grants.end() && found->second.piece == revoke.length) grants.erase(found);
  rdma_.let_go(*peer.accesses, revoke.length);
  return true;
}

void DirectAccess::fail(Partner& peer) {
  if (!peer.accesses) return;
  copies_.fail(peer);
  rdma_.fail(peer);
  peer.accesses->grants.clear();
}

void DirectAccess::mark_awaited() {
  copies_.mark_awaited();
  rdma_.mark_awaited();
}

}  // namespace weft::protocol
