#include "core/protocol/initiator.hpp"

namespace weft::protocol {
namespace {

template <typename... Lists>
bool within_limit(const Lists&... lists) {
  return ((lists.size() <= max_segments) && ...);
}

Ranges copy_ranges(std::span<const RemoteRange> ranges) {
  Ranges copy{.count = static_cast<std::uint8_t>(ranges.size())};
  std::copy(ranges.begin(), ranges.end(), copy.items.begin());
  return copy;
}

}  // namespace

Status Initiator::admit(Partner& peer, const Request& request, std::size_t local_size) {
  if (local_size != request.ranges.size()) return Status::invalid_argument;
  if (!receiver_.has_room()) return Status::again;
  return outbox_.admit(peer, request.flags);
}

Outgoing& Initiator::create(Partner& peer, const Request& request) {
  Outgoing& transfer = outbox_.create(peer, request.purpose);
  transfer.head.envelope = envelope_of(request.flags, 0, request.data);
  transfer.ranges = request.ranges;
  return transfer;
}

void Initiator::submit_confirmed(Outgoing& transfer, const Request& request) {
  transfer.wants_fin = true;
  transfer.operation = request.operation;
  transfer.context = request.context;
  transfer.flags = request.flags;
  outbox_.submit(transfer);
}

void Initiator::submit_for_reply(Outgoing& transfer, const Request& request, const Scatter& sink) {
  // With no reply to come, the request itself reports the peer's failure.
  if (transfer.peer->failed()) return submit_confirmed(transfer, request);
  Incoming& reply = receiver_.create(*transfer.peer, *this);
  reply.sink = sink;
  reply.length = sink.size();
  reply.completion = {.context = request.context, .operation = request.operation};
  reply.flags = request.flags;
  transfer.head.reply_to = reply.id;
  outbox_.submit(transfer);
}

Status Initiator::on_end(Incoming& transfer) {
  transfer.completion.status = transfer.status;
  transfer.completion.peer = transport_.peers().id_of(*transfer.peer);
  completions_.finish(transfer.completion, transfer.flags);
  return transfer.status;
}

Status Initiator::read(Partner& peer, const Access& access) {
  if (!within_limit(access.segments, access.ranges)) return Status::invalid_argument;
  const Request request{Purpose::read,  Operation::read, copy_ranges(access.ranges), 0,
                        access.context, access.flags};
  const Scatter sink(access.segments);
  if (const Status status = admit(peer, request, sink.size()); status != Status::ok) return status;
  submit_for_reply(create(peer, request), request, sink);
  return Status::ok;
}

Status Initiator::write(Partner& peer, const Access& access) {
  if (!within_limit(access.segments, access.ranges)) return Status::invalid_argument;
  const Request request{Purpose::write, Operation::write, copy_ranges(access.ranges),
                        access.data,    access.context,   access.flags};
  const Scatter source(access.segments);
  if (has(access.flags, Flags::inject) && source.size() > max_inject_size) return Status::too_large;
  if (const Status status = admit(peer, request, source.size()); status != Status::ok) {
    return status;
  }
  Outgoing& transfer = create(peer, request);
  Outbox::set_source(transfer, source, access.flags);
  if (rendezvous_.suits_access(peer, source.size())) {
    transfer.head.envelope.header.flags |= PacketHeader::request_to_send;
  }
  submit_confirmed(transfer, request);
  return Status::ok;
}

Status Initiator::atomic(Partner& peer, const Atomic& atomic) {
  if (!within_limit(atomic.operands, atomic.comparands, atomic.results, atomic.ranges)) {
    return Status::invalid_argument;
  }
  if (atomic_element_size(atomic.operation, atomic.type) == 0) return Status::unsupported;
  const bool fetches = !atomic.results.empty();
  const Request request{Purpose::atomic,
                        fetches ? Operation::fetching_atomic : Operation::atomic,
                        copy_ranges(atomic.ranges),
                        atomic.data,
                        atomic.context,
                        atomic.flags};
  const std::uint64_t size = request.ranges.size();
  if (size > max_atomic_size) return Status::too_large;

  const bool reads = atomic.operation == AtomicOperation::read;
  const Scatter operands(reads ? Segments{} : atomic.operands);
  const Scatter comparands(compares(atomic.operation) ? atomic.comparands : Segments{});
  const Scatter results(atomic.results);
  const std::uint64_t carried = atomic_payload_size(atomic.operation, size);
  if (!atomic_fits(atomic.operation, atomic.type, request.ranges) ||
      operands.size() + comparands.size() != carried || (fetches && results.size() != size)) {
    return Status::invalid_argument;
  }
  const Status status = admit(peer, request, reads ? results.size() : operands.size());
  if (status != Status::ok) return status;

  Outgoing& transfer = create(peer, request);
  transfer.head.operation = atomic.operation;
  transfer.head.type = atomic.type;
  transfer.storage.resize(carried);
  operands.gather(0, operands.size(), transfer.storage.data());
  comparands.gather(0, comparands.size(), transfer.storage.data() + operands.size());
  Outbox::set_source(transfer, Scatter(transfer.storage), Flags::none);
  if (fetches) {
    submit_for_reply(transfer, request, results);
  } else {
    submit_confirmed(transfer, request);
  }
  return Status::ok;
}

}  // namespace weft::protocol
