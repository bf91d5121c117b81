#include "core/protocol/responder.hpp"

#include "core/protocol/atomic_execution.hpp"

namespace weft::protocol {

void Responder::on_read(Partner& peer, const Packet& packet) {
  const TransferId to = packet.head.reply_to;
  auto lease = regions_.lease(packet.ranges.view(), {.read = true});
  if (!lease) return outbox_.send_status(peer, PacketKind::reject, to, Status::access_denied);
  const Scatter memory = lease->memory;
  const memory::Generation admitted = lease->generation;

  // A small read is copied now, so that no later write can show in it.
  if (memory.size() <= max_ordered_size) {
    std::vector<std::byte> bytes = memory.copy();
    lease.reset();
    completions_.count(Operation::remote_read);
    return reply(peer, to, std::move(bytes));
  }
  lease.reset();
  Outgoing& transfer = outbox_.create(peer, Purpose::reply);
  transfer.head.reply_to = to;
  transfer.wants_fin = rendezvous_.suits_access(peer, memory.size());
  if (transfer.wants_fin) transfer.head.envelope.header.flags = PacketHeader::request_to_send;
  Outbox::set_source(transfer, memory, Flags::none);
  transfer.ranges = packet.ranges;
  transfer.admitted = admitted;
  transfer.operation = Operation::remote_read;
  outbox_.submit(transfer);
}

void Responder::reply(Partner& peer, TransferId to, std::vector<std::byte> bytes) {
  Outgoing& transfer = outbox_.create(peer, Purpose::reply);
  transfer.head.reply_to = to;
  transfer.storage = std::move(bytes);
  Outbox::set_source(transfer, Scatter(transfer.storage), Flags::none);
  outbox_.submit(transfer);
}

Incoming& Responder::create(Partner& peer, const Packet& packet) {
  Incoming& transfer = receiver_.create(peer, *this);
  transfer.head = packet.head;
  transfer.ranges = packet.ranges;
  transfer.completion.operation = Operation::remote_write;
  return transfer;
}

void Responder::on_write(Partner& peer, const Packet& packet) {
  Incoming& transfer = create(peer, packet);
  if (const auto lease = regions_.lease(packet.ranges.view(), {.write = true})) {
    transfer.sink = lease->memory;
    transfer.admitted = lease->generation;
  } else {
    transfer.status = Status::access_denied;
  }
  receiver_.begin(transfer, packet);
}

void Responder::on_atomic(Partner& peer, const Packet& packet) {
  Incoming& transfer = create(peer, packet);
  transfer.storage.resize(packet.head.length);
  transfer.sink = Scatter(transfer.storage);
  receiver_.begin(transfer, packet);
}

Status Responder::on_end(Incoming& transfer) {
  if (transfer.status != Status::ok) return transfer.status;
  if (transfer.head.purpose != Purpose::write) return finish_atomic(transfer);
  report_write(transfer);
  return Status::ok;
}

Status Responder::finish_atomic(Incoming& transfer) {
  const TransferHeader& head = transfer.head;
  const bool fetches = head.reply_to != 0;
  std::vector<std::byte> results(fetches ? transfer.ranges.size() : 0);
  const ArrivedAtomic atomic{head, transfer.ranges, transfer.storage,
                             fetches ? results.data() : nullptr};
  const Status status = head.purpose == Purpose::batch ? execute_batch(regions_, atomic)
                                                       : execute_atomic(regions_, atomic);
  if (status != Status::ok) {
    if (fetches) outbox_.send_status(*transfer.peer, PacketKind::reject, head.reply_to, status);
  } else if (!fetches) {
    report_write(transfer);
  } else {
    if (head.operation != AtomicOperation::read) count_in_regions(transfer.ranges.view());
    completions_.count(Operation::remote_read);
    reply(*transfer.peer, head.reply_to, std::move(results));
  }
  return status;
}

bool Responder::on_word_atomic(Partner& peer, const WordAtomic& word) {
  const std::size_t size = atomic_element_size(word.operation, word.type);
  if (size == 0 || size > sizeof word.operand) return false;
  WordResult result;
  const Status status = execute_word(regions_, word, size, result.value);
  // The counts come first: the initiator may tell others at once.
  if (status == Status::ok) {
    const RemoteRange range{word.address, size, word.key};
    if (word.operation != AtomicOperation::read) count_in_regions({&range, 1});
    completions_.count(word.fetches != 0 ? Operation::remote_read : Operation::remote_write);
  }
  result.header = header_of<WordResult>(PacketKind::word_result, static_cast<TransferId>(status));
  peer.sent.bytes += word.fetches != 0 ? size : 0;
  outbox_.send_packet(peer, bytes_of(result));
  return true;
}

// With no room for the answer it leaves the ticket, and the access, to the initiator.
bool Responder::on_assist(Partner& peer, ByteView packet) {
  using peer::SingleCopy;
  Assist assist;
  take(packet, assist);
  const bool is_write = assist.is_write != 0;
  const std::size_t carried = assist.buffer == 0 ? assist.size : 0;
  if (peer.reach.is_remote || carried > max_ordered_size ||
      packet.size() != (is_write ? carried : 0)) {
    return false;
  }
  const std::size_t size = sizeof(Assisted) + (is_write ? 0 : carried);
  if (peer.outlet != peer::Outlet::shm) return true;
  const lane::Frame answer = transport_.reserve(peer, {size, sizeof(Assisted)});
  if (answer.size() < size || !SingleCopy::claim_from(peer, assist.header.id)) return true;

  const memory::RegionLease lease =
      regions_.lease_region(assist.key, {.read = !is_write, .write = is_write});
  const memory::Piece* piece =
      lease.region != nullptr ? lease.region->piece_with(assist.address, assist.size) : nullptr;
  bool has_copied = piece != nullptr;
  if (has_copied) {
    const std::span<std::byte> own(piece->place_of(assist.address), assist.size);
    if (assist.buffer != 0) {
      has_copied = is_write ? SingleCopy::read(peer, own, assist.buffer)
                            : SingleCopy::write(peer, own, assist.buffer);
    } else if (is_write) {
      copy_mostly_short(own.data(), packet.data(), carried);
    } else {
      copy_mostly_short(answer.data() + sizeof(Assisted), own.data(), carried);
    }
  }
  store(store(answer.data(), header_word(PacketKind::assisted, 0, size, assist.header.id)),
        std::uint64_t{has_copied});
  transport_.commit(peer, size);
  return true;
}

void Responder::count_in_regions(std::span<const RemoteRange> ranges) {
  regions_.note_write(ranges);
  completions_.note_event();
}

void Responder::report_write(const Incoming& transfer) {
  const Envelope& envelope = transfer.head.envelope;
  const bool has_data = (envelope.header.flags & PacketHeader::has_data) != 0;
  count_in_regions(transfer.ranges.view());
  completions_.finish({.length = transfer.ranges.size(),
                       .data = envelope.data,
                       .peer = transport_.peers().id_of(*transfer.peer),
                       .operation = Operation::remote_write,
                       .has_data = has_data,
                       .by_atomic = transfer.head.purpose != Purpose::write},
                      has_data ? Flags::report : Flags::none);
}

}  // namespace weft::protocol
