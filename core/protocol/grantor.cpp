#include "core/protocol/grantor.hpp"

#include "core/base/log.hpp"

namespace weft::protocol {

using peer::SingleCopy;

void Grantor::on_request(Partner& peer, const RemoteRange& range) {
  const bool is_near = transport_.single_copy().may_grant_to(peer);
  if ((!is_near && !peer.reach.connection_lane) || is_closed_ || range.size == 0 ||
      completions_.counts_remote_accesses()) {
    return;
  }
  const auto allowed = regions_.grant(range);
  if (!allowed) return;
  const auto& [piece, rights] = *allowed;
  Granted& granted = granted_[piece.since];
  granted.key = range.key;
  granted.base = piece.base;
  granted.holders.insert(&peer);
  Grant grant{.key = range.key,
              .base = piece.base,
              .size = piece.size,
              .piece = piece.since,
              .may_write = rights.write};
  if (is_near) {
    grant.epoch = SingleCopy::own_epoch(peer);
    grant.remote = {piece.start, memory::RemoteBuffer::Means::process_memory};
  } else if (!granted.is_unpinnable) {
    peer::Rdma& rdma = transport_.network()->rdma();
    grant.needs_flush = rdma.needs_flush() ? 1 : 0;
    grant.remote =
        rdma.expose_region(peer, {piece.place_of(piece.base), piece.size},
                           rights.write ? memory::Use::region : memory::Use::source, granted.keys);
    granted.is_unpinnable = grant.remote.means == memory::RemoteBuffer::Means::none &&
                            transport_.network()->rails().problems().empty();
  }
  outbox_.send_packet(peer, bytes_of(grant));
}

// An answer that comes after patience has ended finds nothing.
void Grantor::on_revoked(Partner& peer, memory::Generation piece) {
  if (unanswered_.erase({&peer, piece}) != 0) Waker::on_answer(peer);
}

void Grantor::fail(Partner& peer) {
  bool was_holder = std::erase(writers_, &peer) != 0;
  for (auto& [piece, granted] : granted_) was_holder |= granted.holders.erase(&peer) != 0;
  if (was_holder && !peer.reach.is_remote) SingleCopy::bar_writes(peer);
  for (auto count = std::erase_if(unanswered_, [&](auto one) { return one.first == &peer; });
       count != 0; --count) {
    Waker::on_answer(peer);
  }
}

std::vector<memory::Generation> Grantor::granted() const {
  std::vector<memory::Generation> pieces;
  pieces.reserve(granted_.size());
  for (const auto& [piece, granted] : granted_) pieces.push_back(piece);
  return pieces;
}

void Grantor::stop_neighbour(Partner& peer) {
  SingleCopy::end_grants(peer);
  writers_.push_back(&peer);
}

void Grantor::revoke(std::span<const memory::Generation> pieces) {
  for (const memory::Generation piece : pieces) {
    const auto entry = granted_.extract(piece);
    if (!entry) continue;
    ending_.push_back(std::move(entry.mapped().keys));
    for (Partner* holder : entry.mapped().holders) {
      if (!holder->reach.is_remote) {
        stop_neighbour(*holder);
        continue;
      }
      unanswered_.emplace(holder, piece);
      waker_.on_request(*holder);
      outbox_.send(*holder, {.header = control_header(PacketKind::revoke, 0),
                             .length = piece,
                             .offset = entry.mapped().key,
                             .address = entry.mapped().base});
    }
  }
}

void Grantor::close() {
  is_closed_ = true;
  for (const auto& [piece, granted] : granted_) {
    for (Partner* holder : granted.holders) {
      if (!holder->reach.is_remote) stop_neighbour(*holder);
    }
  }
}

bool Grantor::is_revoking() {
  std::erase_if(writers_, [](Partner* peer) { return !SingleCopy::writes_without_grant(*peer); });
  return !writers_.empty() || !unanswered_.empty();
}

// A peer's grants end with its connections. A neighbour that still has not finished its write is
// stopped or dead, and its write was barred before it reached the kernel.
void Grantor::finish_revoking() {
  for (const auto& [peer, piece] : std::exchange(unanswered_, {})) {
    Waker::on_answer(*peer);
    transport_.network()->connector().sever(*peer);
    fall_back("revocation",
              fmt::format("{} did not let go of a window or region within a second, so its "
                          "connections are ended and made anew. Unless it was stopped, check the "
                          "network with `weft doctor`",
                          transport_.peers().name_of(*peer)));
  }
  writers_.clear();
  ending_.clear();
}

}  // namespace weft::protocol
