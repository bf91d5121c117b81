#include "core/protocol/direct_rdma.hpp"

namespace weft::protocol {
namespace {

constexpr std::uint32_t most_rdma_accesses = 4096;  // For one peer.

bool uses_piece(const List<RdmaAccess, &RdmaAccess::hook>& list, memory::Generation piece) {
  return std::ranges::any_of(list, [&](const RdmaAccess& access) { return access.piece == piece; });
}

bool has_aborted_first(const Accesses& accesses) {
  return !accesses.started.empty() && accesses.started.front().stage == RdmaAccess::Stage::aborted;
}

}  // namespace

DirectStart DirectRdma::start(Partner& peer, const DirectOperation& operation, const Grant& grant,
                              bool is_ordered) {
  using lane::RdmaKind;
  if (!peer::Rdma::reaches(peer, grant.remote)) {
    transport_.network()->connector().want(peer);
    // With a connection, it is on a rail for which the grant has no key.
    return peer.outlet == peer::Outlet::connection ? DirectStart::wants_grant
                                                   : DirectStart::checked;
  }
  Accesses& accesses = *peer.accesses;
  const std::pair way(operation.is_write, peer.connections.link->serial);
  if (accesses.rdma_count >= most_rdma_accesses || !accesses_.has_room() ||
      (is_ordered && accesses.ordered_count != 0 && accesses.ordered_way != way)) {
    return DirectStart::again;
  }

  RdmaAccess& access = accesses_.create(peer);
  const RdmaKind write = grant.needs_flush != 0 ? RdmaKind::flushed_write : RdmaKind::write;
  access.kind = operation.is_write ? write : RdmaKind::read;
  access.operation = operation;
  access.piece = grant.piece;
  access.epoch = accesses.epoch;
  access.remote = grant.remote;
  access.remote.address = grant.address_of(operation.range);
  ++accesses.rdma_count;
  if (operation.is_write && has(operation.flags, Flags::inject)) {
    access.storage.assign(operation.bytes().begin(), operation.bytes().end());
    access.operation.local = access.storage.data();
  }
  if (is_ordered) {
    access.is_ordered = true;
    accesses.ordered_way = way;
    ++accesses.ordered_count;
  }
  const bool is_next = accesses.waiting.empty();
  accesses.waiting.push_back(access);
  if (!is_next || !advance(access) || has_aborted_first(accesses)) mark_busy(accesses);
  return DirectStart::started;
}

// False while it must wait for room, and with it the peer's later accesses.
bool DirectRdma::advance(RdmaAccess& access) {
  using Progress = peer::Rdma::Progress;
  Partner& peer = *access.peer;
  // It must not take a later connection, for which its grant may not hold.
  if (access.epoch != peer.connections.ended && access.rdma.stripes.empty()) {
    access.stage = RdmaAccess::Stage::aborted;
  }
  if (access.stage == RdmaAccess::Stage::running) {
    const Progress progress = transport_.network()->rdma().access(
        peer, {access.kind, access.operation.bytes(), access.remote, access.id}, access.rdma);
    if (progress == Progress::waiting) return false;
    if (progress == Progress::impossible) access.stage = RdmaAccess::Stage::aborted;
  }
  access.is_started = true;
  access.hook.unlink();
  peer.accesses->started.push_back(access);
  return true;
}

bool DirectRdma::advance(Accesses& accesses) {
  Partner& peer = accesses.peer;
  bool worked = false;
  while (!accesses.waiting.empty() && advance(accesses.waiting.front())) worked = true;
  while (has_aborted_first(accesses) && accesses.started.front().rdma.in_flight == 0 &&
         peer.recovery.unsevered == 0) {
    ending_.restart(peer, accesses.started.front().operation);
    destroy(accesses.started.front());
    worked = true;
  }
  std::erase_if(accesses.revoked, [&](memory::Generation piece) {
    if (uses_piece(accesses.started, piece) || uses_piece(accesses.waiting, piece)) return false;
    outbox_.send(peer, {.header = control_header(PacketKind::revoked, 0), .length = piece});
    return true;
  });
  if (accesses.waiting.empty() && !has_aborted_first(accesses) && accesses.revoked.empty()) {
    accesses.busy.unlink();
  }
  return worked;
}

void DirectRdma::on_request_ended(RdmaAccess& access, bool succeeded) {
  Partner& peer = *access.peer;
  if (!succeeded) access.stage = RdmaAccess::Stage::aborted;
  if (--access.rdma.in_flight == 0 && access.is_started &&
      access.stage == RdmaAccess::Stage::running) {
    ending_.succeed(peer, access.operation);
    destroy(access);
  }
  if (has_aborted_first(*peer.accesses)) mark_busy(*peer.accesses);
}

bool DirectRdma::progress() {
  if (transport_.network() == nullptr) return false;
  auto& finished = transport_.network()->finished_accesses();
  for (const lane::Events::FinishedRdma& request : finished) {
    if (RdmaAccess* access = accesses_.find(request.token)) {
      on_request_ended(*access, request.succeeded);
    }
  }
  bool worked = !finished.empty();
  finished.clear();
  for (auto next = busy_.begin(); next != busy_.end();) worked |= advance(*next++);
  return worked;
}

void DirectRdma::destroy(RdmaAccess& access) {
  Accesses& accesses = *access.peer->accesses;
  --accesses.rdma_count;
  accesses.ordered_count -= access.is_ordered ? 1 : 0;
  accesses_.destroy(access);
}

void DirectRdma::fail(Partner& peer) {
  Accesses& accesses = *peer.accesses;
  for (auto* list : {&accesses.started, &accesses.waiting}) {
    while (!list->empty()) {
      ending_.fail(peer, list->front().operation);
      destroy(list->front());
    }
  }
  accesses.busy.unlink();
}

void DirectRdma::mark_awaited() {
  accesses_.for_each([](RdmaAccess& access) { access.peer->silence.awaited = true; });
}

}  // namespace weft::protocol
