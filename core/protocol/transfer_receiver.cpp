#include "core/protocol/transfer_receiver.hpp"

namespace weft::protocol {

Incoming& TransferReceiver::create(Partner& peer, Recipient& recipient) {
  Incoming& transfer = transfers_.create(peer);
  transfer.recipient = &recipient;
  return transfer;
}

void TransferReceiver::begin(Incoming& transfer, const Packet& packet) {
  const TransferHeader& head = packet.head;
  const TransferId senders_id = head.envelope.header.id;
  if (head.is_request_to_send())
    return rendezvous_.begin(transfer, senders_id, head.length, packet.remote);
  transfer.senders_id = senders_id;
  transfer.length = head.length;
  transfer.progress = 0;
  transfer.stage = Incoming::Stage::streaming;
  transfer.peer->stream = &transfer;
  absorb(transfer, packet.payload);
}

std::optional<memory::Lease> TransferReceiver::lease_sink(const Incoming& transfer) {
  return regions_.lease(transfer.ranges.view(), {.write = true}, transfer.admitted);
}

void TransferReceiver::absorb(Incoming& transfer, ByteView bytes) {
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

bool TransferReceiver::on_reply(Partner& peer, const Packet& packet) {
  Incoming* transfer = transfers_.find(packet.head.reply_to, peer, Incoming::Stage::awaiting_reply);
  if (transfer == nullptr || transfer->length != packet.head.length) return false;
  begin(*transfer, packet);
  return true;
}

bool TransferReceiver::on_fragment(Partner& peer, ByteView bytes) {
  Incoming* transfer = peer.stream;
  if (transfer == nullptr || bytes.size() > transfer->length - transfer->progress) return false;
  absorb(*transfer, bytes);
  return true;
}

bool TransferReceiver::on_reject(Partner& peer, const Control& reject) {
  Incoming* transfer = transfers_.find(reject.header.id, peer, Incoming::Stage::awaiting_reply);
  if (transfer == nullptr) {
    transfer = transfers_.find(reject.header.id, peer, Incoming::Stage::streaming);
  }
  if (transfer == nullptr) return false;
  transfer->senders_id = 0;
  end(*transfer, static_cast<Status>(reject.code));
  return true;
}

void TransferReceiver::end(Incoming& transfer, Status status) {
  Partner& peer = *transfer.peer;
  if (peer.stream == &transfer) peer.stream = nullptr;
  const bool direct = transfer.stage != Incoming::Stage::awaiting_reply &&
                      transfer.stage != Incoming::Stage::streaming;
  const std::uint64_t fetched = direct && status == Status::ok ? transfer.length : 0;
  statistics_.zero_copy_bytes += fetched;

  transfer.status = status;
  const Status answer = transfer.recipient->on_end(transfer);
  if (transfer.senders_id != 0) {
    outbox_.send(peer, {.header = control_header(PacketKind::fin, transfer.senders_id),
                        .code = static_cast<std::uint32_t>(answer),
                        .length = fetched});
  }
  transfers_.destroy(transfer);
}

void TransferReceiver::fail(Partner& peer) {
  transfers_.for_each([&](Incoming& transfer) {
    if (transfer.peer != &peer) return;
    rendezvous_.abandon(transfer);
    end(transfer, transport_.peers().explain(peer));
  });
}

void TransferReceiver::mark_awaited() {
  transfers_.for_each([](Incoming& transfer) { transfer.peer->silence.awaited = true; });
}

}  // namespace weft::protocol
