// Incoming bytes that arrive in packets. intake_pull.cpp has those that are fetched directly.
#include "core/msg/intake.hpp"

namespace weft::msg {

Intake::Intake(peer::Transport& transport, Outbox& outbox, RegionTable::Impl& regions,
               Statistics& statistics)
    : transport_(transport), outbox_(outbox), regions_(regions), statistics_(statistics) {}

Incoming& Intake::create(Correspondent& peer, Recipient& recipient) {
  Incoming& transfer = transfers_.create(peer);
  transfer.recipient = &recipient;
  return transfer;
}

void Intake::begin(Incoming& transfer, const Packet& packet) {
  const Opening& opening = packet.opening;
  const TransferId senders_id = opening.envelope.header.id;
  if (opening.offered()) return pull(transfer, senders_id, opening.length, packet.exposure);
  transfer.senders_id = senders_id;
  transfer.length = opening.length;
  transfer.progress = 0;
  transfer.stage = Incoming::Stage::streaming;
  transfer.peer->stream = &transfer;
  absorb(transfer, packet.payload);
}

std::optional<Lease> Intake::lease_sink(const Incoming& transfer) {
  return regions_.lease(transfer.ranges.view(), {.write = true}, transfer.admitted);
}

void Intake::absorb(Incoming& transfer, ByteView bytes) {
  if (!transfer.into_region()) {
    transfer.sink.fill(transfer.progress, bytes);
  } else if (const auto lease = lease_sink(transfer)) {
    lease->memory.fill(transfer.progress, bytes);
  } else {
    transfer.status = Status::access_denied;
    transfer.admitted = 0;
    transfer.sink = {};
  }
  transfer.progress += bytes.size();
  if (transfer.progress == transfer.length) end(transfer, transfer.status);
}

void Intake::fetch(Incoming& transfer) {
  transfer.hook.unlink();
  transfer.registration = {};
  transfer.pin.reset();
  transfer.stage = Incoming::Stage::awaiting_reply;
  outbox_.send(*transfer.peer, {.header = control_header(PacketKind::fetch, transfer.senders_id),
                                .other = transfer.id,
                                .length = transfer.length});
}

bool Intake::on_reply(Correspondent& peer, const Packet& packet) {
  Incoming* transfer =
      transfers_.find(packet.opening.reply_to, peer, Incoming::Stage::awaiting_reply);
  if (transfer == nullptr || transfer->length != packet.opening.length) return false;
  begin(*transfer, packet);
  return true;
}

bool Intake::on_fragment(Correspondent& peer, ByteView bytes) {
  Incoming* transfer = peer.stream;
  if (transfer == nullptr || bytes.size() > transfer->length - transfer->progress) return false;
  absorb(*transfer, bytes);
  return true;
}

bool Intake::on_refuse(Correspondent& peer, const Control& refuse) {
  Incoming* transfer = transfers_.find(refuse.header.id, peer, Incoming::Stage::awaiting_reply);
  if (transfer == nullptr) {
    transfer = transfers_.find(refuse.header.id, peer, Incoming::Stage::streaming);
  }
  if (transfer == nullptr) return false;
  transfer->senders_id = 0;
  end(*transfer, static_cast<Status>(refuse.code));
  return true;
}

void Intake::end(Incoming& transfer, Status status) {
  Correspondent& peer = *transfer.peer;
  if (peer.stream == &transfer) peer.stream = nullptr;
  end_share(transfer);
  const bool direct = transfer.stage != Incoming::Stage::awaiting_reply &&
                      transfer.stage != Incoming::Stage::streaming;
  const std::uint64_t fetched = direct && status == Status::ok ? transfer.length : 0;
  statistics_.zero_copy_bytes += fetched;

  transfer.status = status;
  const Status answer = transfer.recipient->on_end(transfer);
  if (transfer.senders_id != 0) {
    outbox_.send(peer, {.header = control_header(PacketKind::done, transfer.senders_id),
                        .code = static_cast<std::uint32_t>(answer),
                        .length = fetched});
  }
  transfers_.destroy(transfer);
}

void Intake::fail(Correspondent& peer) {
  transfers_.for_each([&](Incoming& transfer) {
    if (transfer.peer != &peer) return;
    if (!transport_.claim_own_ticket(transfer.ticket) && transfer.share_pending) {
      peer.shm->reader.bar_copy();
    }
    end(transfer, transport_.roster().explain(peer));
  });
}

void Intake::mark_awaited() {
  transfers_.for_each([](Incoming& transfer) { transfer.peer->awaited = true; });
}

}  // namespace weft::msg
