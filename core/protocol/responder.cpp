#include "core/protocol/responder.hpp"

#include "core/protocol/atomic.hpp"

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
  if (transfer.head.purpose == Purpose::atomic) return execute_atomic(transfer);
  report_write(transfer);
  return Status::ok;
}

Status Responder::execute_atomic(Incoming& transfer) {
  const TransferHeader& head = transfer.head;
  const bool fetches = head.reply_to != 0;
  const bool writes = head.operation != AtomicOperation::read;
  auto lease = regions_.lease(transfer.ranges.view(), {.read = fetches, .write = writes});
  if (!lease) {
    if (fetches) {
      outbox_.send_status(*transfer.peer, PacketKind::reject, head.reply_to, Status::access_denied);
    }
    return Status::access_denied;
  }

  const std::size_t size = lease->memory.size();
  const std::size_t element = atomic_element_size(head.operation, head.type);
  std::vector<std::byte> results(fetches ? size : 0);
  std::size_t offset = 0;
  for (const iovec& part : lease->memory.parts()) {
    const std::byte* operands = writes ? transfer.storage.data() + offset : nullptr;
    apply_atomic(head.operation, head.type, part.iov_len / element,
                 {.target = static_cast<std::byte*>(part.iov_base),
                  .operands = operands,
                  .comparands = compares(head.operation) ? operands + size : nullptr,
                  .results = fetches ? results.data() + offset : nullptr});
    offset += part.iov_len;
  }
  lease.reset();

  if (!fetches) {
    report_write(transfer);
    return Status::ok;
  }
  if (writes) count_in_regions(transfer);
  completions_.count(Operation::remote_read);
  reply(*transfer.peer, head.reply_to, std::move(results));
  return Status::ok;
}

void Responder::count_in_regions(const Incoming& transfer) {
  regions_.note_write(transfer.ranges.view());
  completions_.note_event();
}

void Responder::report_write(const Incoming& transfer) {
  const Envelope& envelope = transfer.head.envelope;
  const bool has_data = (envelope.header.flags & PacketHeader::has_data) != 0;
  count_in_regions(transfer);
  completions_.finish({.length = transfer.ranges.size(),
                       .data = envelope.data,
                       .peer = transport_.peers().id_of(*transfer.peer),
                       .operation = Operation::remote_write,
                       .has_data = has_data,
                       .by_atomic = transfer.head.purpose == Purpose::atomic},
                      has_data ? Flags::report : Flags::none);
}

}  // namespace weft::protocol
