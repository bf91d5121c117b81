// Fetches offered bytes without packets: by RDMA read, or within a node by a single copy.
//
// One core cannot saturate memory, so the sender is invited to copy the second half. Both race
// for a ticket in shared memory, and the receiver never waits for a sender that is busy elsewhere.
// Whatever goes wrong, the bytes can still be asked for in packets.
//
// A region may be withdrawn at any time. One that the HCA writes is pinned meanwhile, so that
// withdrawing waits. One that was read from a peer counts only once the peer has verified it.
#include "core/msg/intake.hpp"

namespace weft::msg {
namespace {

constexpr std::uint64_t least_shared_copy = 16 * 1024;

bool allows_single_copy(const Correspondent& peer, const peer::Exposure& exposure) {
  return exposure.means == peer::Exposure::Means::process_memory && peer.can_copy();
}

/// Where the receiver's part ends: at a page boundary of its buffer, near the middle.
std::uint64_t own_part(const Incoming& transfer) {
  if (transfer.ticket == 0) return transfer.length;
  const auto start = reinterpret_cast<std::uintptr_t>(transfer.sink.start());
  return ((start + transfer.length / 2 + 2048) & ~std::uintptr_t{4095}) - start;
}

}  // namespace

void Intake::pull(Incoming& transfer, TransferId offer, std::uint64_t length,
                  peer::Exposure exposure) {
  Correspondent& peer = *transfer.peer;
  transfer.senders_id = offer;
  transfer.length = std::min<std::uint64_t>(length, transfer.sink.size());
  transfer.progress = 0;
  transfer.exposure = exposure;
  if (transfer.length == 0) return end(transfer, transfer.status);
  if (peer.failed()) return end(transfer, transport_.roster().explain(peer));
  if (!transfer.sink.contiguous()) return fetch(transfer);

  if (allows_single_copy(peer, exposure)) {
    transfer.stage = Incoming::Stage::copying;
    offer_share(transfer);
  } else if (exposure.means == peer::Exposure::Means::rdma &&
             transport_.prepare_read(peer, {transfer.sink.start(), transfer.length},
                                     transfer.registration)) {
    transfer.stage = Incoming::Stage::reading;
  } else {
    return fetch(transfer);
  }
  pulling_.push_back(transfer);
}

bool Intake::copy_now(Correspondent& peer, const Packet& offer, std::byte* into) {
  const std::uint64_t length = offer.opening.length;
  if (!allows_single_copy(peer, offer.exposure) ||
      !lane::ShmLane::copy_from(*peer.shm, into, offer.exposure.address, length)) {
    return false;
  }
  statistics_.zero_copy_bytes += length;
  outbox_.send(peer, {.header = control_header(PacketKind::done, offer.opening.envelope.header.id),
                      .length = length});
  return true;
}

void Intake::offer_share(Incoming& transfer) {
  // Only messages: a region could be withdrawn while the other process copies.
  const Operation operation = transfer.completion.operation;
  if (transfer.length < least_shared_copy ||
      (operation != Operation::receive && operation != Operation::tagged_receive)) {
    return;
  }
  transfer.ticket = transport_.issue_ticket();
  if (transfer.ticket == 0) return;
  const std::uint64_t offset = own_part(transfer);
  transfer.share_pending = true;
  ++shared_copies_;
  outbox_.send(*transfer.peer,
               {.header = control_header(PacketKind::share, transfer.senders_id),
                .other = transfer.id,
                .code = transfer.ticket,
                .length = transfer.length - offset,
                .offset = offset,
                .address = reinterpret_cast<std::uintptr_t>(transfer.sink.start() + offset)});
}

void Intake::copy(Incoming& transfer, std::uint64_t until) {
  const auto lease = transfer.into_region() ? lease_sink(transfer) : std::nullopt;
  const std::uint64_t from = std::exchange(transfer.progress, until);
  if ((transfer.into_region() && !lease) || !transfer.peer->can_copy() ||
      !lane::ShmLane::copy_from(*transfer.peer->shm, transfer.sink.start() + from,
                                transfer.exposure.address + from, until - from)) {
    transfer.status = Status::system_error;
  }
}

void Intake::end_share(Incoming& transfer) {
  if (std::exchange(transfer.share_pending, false)) --shared_copies_;
}

void Intake::finish_copy(Incoming& transfer) {
  end_share(transfer);
  transfer.ticket = 0;
  if (std::exchange(transfer.status, Status::ok) != Status::ok) return fetch(transfer);
  finish_pull(transfer);
}

void Intake::finish_pull(Incoming& transfer) {
  if (transfer.completion.operation != Operation::read) return end(transfer, Status::ok);
  transfer.hook.unlink();
  transfer.stage = Incoming::Stage::verifying;
  outbox_.send(*transfer.peer,
               {.header = control_header(PacketKind::verify, std::exchange(transfer.senders_id, 0)),
                .other = transfer.id,
                .length = transfer.length});
}

bool Intake::on_verified(Correspondent& peer, const Control& verified) {
  Incoming* transfer = transfers_.find(verified.header.id, peer, Incoming::Stage::verifying);
  if (transfer != nullptr) end(*transfer, static_cast<Status>(verified.code));
  return transfer != nullptr;
}

bool Intake::on_shared(Correspondent& peer, const Control& shared) {
  Incoming* transfer = transfers_.find(shared.header.id, peer, Incoming::Stage::copying);
  if (transfer == nullptr || !transfer->share_pending) return false;
  if (shared.code != 0) transfer->status = Status::system_error;
  end_share(*transfer);
  // The sender may be done before this side has begun.
  if (!transfer->hook.is_linked()) finish_copy(*transfer);
  return true;
}

bool Intake::start_reads(Incoming& transfer) {
  if (!transport_.can_read(*transfer.peer)) {
    if (transfer.reads_pending == 0) fetch(transfer);
    return false;
  }
  if (transfer.into_region() && !transfer.pin) {
    transfer.pin = regions_.pin(transfer.ranges.view().front(), transfer.admitted);
    if (!transfer.pin) {
      end(transfer, Status::access_denied);
      return true;
    }
  }
  const std::uint64_t before = transfer.progress;
  while (transfer.progress != transfer.length) {
    const std::size_t started =
        transport_.read(*transfer.peer, {.into = transfer.sink.start() + transfer.progress,
                                         .local_key = transfer.registration.local_key(),
                                         .from = transfer.exposure.address + transfer.progress,
                                         .remote_key = transfer.exposure.remote_key,
                                         .size = transfer.length - transfer.progress,
                                         .token = transfer.id});
    if (started == 0) {
      if (transfer.reads_pending == 0) transfer.pin.reset();
      return transfer.progress != before;
    }
    transfer.progress += started;
    ++transfer.reads_pending;
  }
  transfer.hook.unlink();
  return true;
}

void Intake::on_read_finished(TransferId id) {
  Incoming* transfer = transfers_.find(id);
  if (transfer == nullptr || --transfer->reads_pending != 0) return;
  transfer->pin.reset();
  if (transfer->progress == transfer->length) finish_pull(*transfer);
}

bool Intake::advance() {
  bool worked = false;
  List<Incoming, &Incoming::hook> shared;
  for (auto next = pulling_.begin(); next != pulling_.end();) {
    Incoming& transfer = *next++;
    if (transfer.stage == Incoming::Stage::reading) {
      worked |= start_reads(transfer);
      continue;
    }
    worked = true;
    transfer.hook.unlink();
    copy(transfer, own_part(transfer));
    if (transfer.share_pending) {
      shared.push_back(transfer);
    } else {
      finish_copy(transfer);
    }
  }
  // Senders work from the oldest on, so what they have not reached is taken from the newest.
  List<Incoming, &Incoming::hook> taken;
  while (!shared.empty()) {
    Incoming& transfer = shared.back();
    shared.pop_back();
    if (!transport_.claim_own_ticket(transfer.ticket)) continue;
    copy(transfer, transfer.length);
    taken.push_front(transfer);
  }
  while (!taken.empty()) finish_copy(taken.front());
  return worked;
}

}  // namespace weft::msg
