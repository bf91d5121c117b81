#include "core/protocol/rendezvous_receiver.hpp"

#include "core/protocol/transfer_receiver.hpp"

namespace weft::protocol {
namespace {

using peer::SingleCopy;

constexpr std::uint64_t least_shared_copy = 16 * 1024;

bool allows_single_copy(const Partner& peer, const memory::RemoteBuffer& remote) {
  return remote.means == memory::RemoteBuffer::Means::process_memory && SingleCopy::reaches(peer);
}

/// Where the receiver's part ends: at a page boundary of its buffer, near the middle.
std::uint64_t own_part(const Incoming& transfer) {
  if (transfer.ticket == 0) return transfer.length;
  const auto start = reinterpret_cast<std::uintptr_t>(transfer.sink.start());
  return ((start + transfer.length / 2 + 2048) & ~std::uintptr_t{4095}) - start;
}

}  // namespace

void RendezvousReceiver::begin(Incoming& transfer, TransferId request, std::uint64_t length,
                               const memory::RemoteBuffer& remote) {
  Partner& peer = *transfer.peer;
  transfer.senders_id = request;
  transfer.length = std::min<std::uint64_t>(length, transfer.sink.size());
  transfer.progress = 0;
  transfer.remote = remote;
  if (transfer.length == 0) return receiver_.end(transfer, transfer.status);
  if (peer.failed()) return receiver_.end(transfer, transport_.peers().explain(peer));
  if (!transfer.sink.contiguous()) return clear_to_send(transfer);

  if (allows_single_copy(peer, remote)) {
    transfer.stage = Incoming::Stage::copying;
    copying_.push_back(transfer);
  } else if (peer.reach.connection_lane) {
    transfer.stage = Incoming::Stage::reading;
    peer.waiting_reads.push_back(transfer);
    if (!peer.reader.is_linked()) readers_.push_back(peer);
  } else {
    clear_to_send(transfer);
  }
}

void RendezvousReceiver::clear_to_send(Incoming& transfer) {
  transfer.reads = {};
  transfer.stage = Incoming::Stage::awaiting_reply;
  outbox_.send(*transfer.peer,
               {.header = control_header(PacketKind::clear_to_send, transfer.senders_id),
                .other = transfer.id,
                .length = transfer.length});
}

void RendezvousReceiver::finish(Incoming& transfer) {
  if (std::exchange(transfer.must_ask, false)) return clear_to_send(transfer);
  if (transfer.completion.operation != Operation::read) return receiver_.end(transfer, Status::ok);
  transfer.stage = Incoming::Stage::verifying;
  outbox_.send(*transfer.peer,
               {.header = control_header(PacketKind::verify, std::exchange(transfer.senders_id, 0)),
                .other = transfer.id,
                .length = transfer.length});
}

bool RendezvousReceiver::on_verified(Partner& peer, const Control& verified) {
  Incoming* transfer =
      receiver_.transfers().find(verified.header.id, peer, Incoming::Stage::verifying);
  if (transfer != nullptr) receiver_.end(*transfer, static_cast<Status>(verified.code));
  return transfer != nullptr;
}

void RendezvousReceiver::abandon(Incoming& transfer) {
  if (!transport_.single_copy().claim_own(transfer.ticket) && transfer.share_pending) {
    SingleCopy::bar_writes(*transfer.peer);
  }
  end_share(transfer);
  transfer.peer->reader.unlink();
}

bool RendezvousReceiver::copy_now(Partner& peer, const Packet& request, std::byte* into) {
  const std::uint64_t length = request.head.length;
  if (!allows_single_copy(peer, request.remote) ||
      !SingleCopy::read(peer, {into, length}, request.remote.address)) {
    return false;
  }
  statistics_.zero_copy_bytes += length;
  outbox_.send(peer, {.header = control_header(PacketKind::fin, request.head.envelope.header.id),
                      .length = length});
  return true;
}

// A process that is sending too takes its peer to be as busy, as in a halo exchange. Sharing would
// then only add system calls, and leave half of the bytes in the wrong core's cache.
void RendezvousReceiver::plan_copy(Incoming& transfer) {
  // Only messages: a region could be withdrawn while the other process copies.
  const Operation operation = transfer.completion.operation;
  if (transfer.length < least_shared_copy ||
      (operation != Operation::receive && operation != Operation::tagged_receive)) {
    return;
  }
  if (!outbox_.has_transfers()) return invite_to_share(transfer);
  if (SingleCopy::is_faster_from(*transfer.peer, transfer.length)) return;
  transfer.hook.unlink();
  clear_to_send(transfer);
}

void RendezvousReceiver::invite_to_share(Incoming& transfer) {
  transfer.ticket = transport_.single_copy().issue_ticket();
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

void RendezvousReceiver::copy(Incoming& transfer, std::uint64_t until) {
  const auto lease = transfer.into_region() ? receiver_.lease_sink(transfer) : std::nullopt;
  const std::uint64_t from = std::exchange(transfer.progress, until);
  transfer.must_ask |=
      (transfer.into_region() && !lease) ||
      !SingleCopy::read(*transfer.peer, {transfer.sink.start() + from, until - from},
                        transfer.remote.address + from);
}

void RendezvousReceiver::end_share(Incoming& transfer) {
  if (std::exchange(transfer.share_pending, false)) --shared_copies_;
}

void RendezvousReceiver::finish_copy(Incoming& transfer) {
  end_share(transfer);
  transfer.ticket = 0;
  transfer.hook.unlink();
  finish(transfer);
}

bool RendezvousReceiver::on_shared(Partner& peer, const Control& shared) {
  Incoming* transfer = receiver_.transfers().find(shared.header.id, peer, Incoming::Stage::copying);
  if (transfer == nullptr || !transfer->share_pending) return false;
  transfer->must_ask |= shared.code != 0;
  end_share(*transfer);
  // The sender may be done before this side has begun.
  if (!transfer->hook.is_linked()) finish_copy(*transfer);
  return true;
}

bool RendezvousReceiver::make_copies() {
  if (copying_.empty()) return false;
  for (auto next = copying_.begin(); next != copying_.end();) plan_copy(*next++);
  List<Incoming, &Incoming::hook> shared;
  while (!copying_.empty()) {
    Incoming& transfer = copying_.front();
    copying_.pop_front();
    copy(transfer, own_part(transfer));
    transfer.share_pending ? shared.push_back(transfer) : finish_copy(transfer);
  }
  // Senders work from the oldest on, so what they have not reached is taken from the newest.
  List<Incoming, &Incoming::hook> taken;
  while (!shared.empty()) {
    Incoming& transfer = shared.back();
    shared.pop_back();
    if (!transport_.single_copy().claim_own(transfer.ticket)) continue;
    copy(transfer, transfer.length);
    taken.push_front(transfer);
  }
  while (!taken.empty()) finish_copy(taken.front());
  return true;
}

// False while it must wait, and with it the peer's later transfers.
bool RendezvousReceiver::start_reads(Incoming& transfer) {
  using Progress = peer::Rdma::Progress;
  if (transfer.into_region() && !transfer.pin) {
    transfer.pin = regions_.pin(transfer.ranges.view().front(), transfer.admitted);
    if (!transfer.pin) {
      receiver_.end(transfer, Status::access_denied);
      return true;
    }
  }
  const Progress progress =
      transport_.network()->rdma().fetch(*transfer.peer,
                                         {lane::RdmaKind::fetch,
                                          {transfer.sink.start(), transfer.length},
                                          transfer.remote,
                                          transfer.id},
                                         transfer.reads);
  transfer.must_ask |= progress == Progress::impossible;
  if (progress != Progress::waiting) transfer.hook.unlink();
  finish_reads(transfer);
  return progress != Progress::waiting;
}

void RendezvousReceiver::on_read_finished(const lane::Events::FinishedRdma& read) {
  Incoming* transfer = receiver_.transfers().find(read.token);
  if (transfer == nullptr) return;
  --transfer->reads.in_flight;
  if (!read.succeeded) {
    transfer->must_ask = true;
    transfer->hook.unlink();
  }
  finish_reads(*transfer);
}

void RendezvousReceiver::finish_reads(Incoming& transfer) {
  if (transfer.reads.in_flight != 0) return;
  transfer.pin.reset();
  if (!transfer.hook.is_linked()) finish(transfer);
}

bool RendezvousReceiver::progress() {
  bool worked = make_copies();
  for (auto next = readers_.begin(); next != readers_.end();) {
    Partner& peer = *next++;
    while (!peer.waiting_reads.empty() && start_reads(peer.waiting_reads.front())) worked = true;
    if (peer.waiting_reads.empty()) peer.reader.unlink();
  }
  peer::Network* const network = transport_.network();
  if (network == nullptr) return worked;
  // Sending a fin may poll for room, and so find more.
  auto& reads = network->finished_fetches();
  for (std::size_t i = 0; i < reads.size(); ++i)
    on_read_finished(lane::Events::FinishedRdma(reads[i]));
  worked |= !reads.empty();
  reads.clear();
  return worked;
}

}  // namespace weft::protocol
