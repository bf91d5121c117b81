#include "core/protocol/initiator.hpp"

namespace weft::protocol {
namespace {

template <typename... Lists>
bool within_limit(const Lists&... lists) {
  return ((lists.size() <= max_segments) && ...);
}

/// Copies at most 8 bytes, and most often exactly that with no call.
void copy_word(void* to, const void* from, std::size_t size) {
  size == sizeof(std::uint64_t) ? std::memcpy(to, from, sizeof(std::uint64_t))
                                : std::memcpy(to, from, size);
}

Ranges copy_ranges(std::span<const RemoteRange> ranges) {
  Ranges copy{.count = static_cast<std::uint8_t>(ranges.size())};
  std::copy(ranges.begin(), ranges.end(), copy.items.begin());
  return copy;
}

}  // namespace

Initiator::Initiator(peer::Transport& transport, Completions& completions, Outbox& outbox,
                     const RendezvousSender& rendezvous, TransferReceiver& receiver, Waker& waker,
                     Statistics& statistics)
    : transport_(transport),
      completions_(completions),
      outbox_(outbox),
      rendezvous_(rendezvous),
      receiver_(receiver),
      waker_(waker),
      direct_(transport, outbox,
              {transport, completions, statistics,
               [this](Partner& peer, Operation operation, const Access& access) {
                 start_checked(peer, operation, access, true);
               }}) {}

Status Initiator::admit(Partner& peer, Flags flags, bool is_ordered) {
  if (!receiver_.has_room() || (is_ordered && DirectAccess::holds_order(peer)))
    return Status::again;
  return outbox_.admit(peer, flags);
}

Outgoing& Initiator::create(Partner& peer, const Request& request) {
  Outgoing& transfer = outbox_.create(peer, request.purpose);
  transfer.head.envelope = envelope_of(request.flags, 0, request.data);
  transfer.ranges = request.ranges;
  waker_.on_request(peer);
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
  Waker::on_answer(*transfer.peer);
  transfer.completion.status = transfer.status;
  transfer.completion.peer = transport_.peers().id_of(*transfer.peer);
  completions_.finish(transfer.completion, transfer.flags);
  return transfer.status;
}

[[gnu::flatten]] Status Initiator::start(Partner& peer, Operation operation, const Access& access) {
  if (!within_limit(access.segments, access.ranges)) return Status::invalid_argument;
  std::uint64_t size = 0;
  for (const iovec& segment : access.segments) size += segment.iov_len;
  if (operation == Operation::write && has(access.flags, Flags::inject) && size > max_inject_size) {
    return Status::too_large;
  }
  if (size !=
      (access.ranges.size() == 1 ? access.ranges[0].size : copy_ranges(access.ranges).size())) {
    return Status::invalid_argument;
  }
  using enum DirectStart;
  const DirectStart outcome = direct_.start(peer, operation, access);
  if (outcome == started || outcome == again)
    return outcome == started ? Status::ok : Status::again;
  const Status status = admit(peer, access.flags, DirectAccess::is_ordered(size, access.flags));
  if (status == Status::ok) start_checked(peer, operation, access, outcome == wants_grant);
  return status;
}

[[gnu::noinline]] void Initiator::start_checked(Partner& peer, Operation operation,
                                                const Access& access, bool wants_grant) {
  const bool reads = operation == Operation::read;
  const Request request{reads ? Purpose::read : Purpose::write,
                        operation,
                        copy_ranges(access.ranges),
                        reads ? 0 : access.data,
                        access.context,
                        access.flags};
  const Scatter local(access.segments);
  Outgoing& transfer = create(peer, request);
  std::uint8_t& flags = transfer.head.envelope.header.flags;
  if (wants_grant) flags |= PacketHeader::wants_grant;
  if (reads) return submit_for_reply(transfer, request, local);
  Outbox::set_source(transfer, local, access.flags);
  if (rendezvous_.suits_access(peer, local.size())) flags |= PacketHeader::request_to_send;
  submit_confirmed(transfer, request);
}

// Takes what is valid and fits a WordAtomic, unless that would overtake a transfer.
bool Initiator::start_word(Partner& peer, const Atomic& atomic, std::size_t size) {
  const auto is_word = [&](Segments segments) {
    return segments.size() == 1 && segments[0].iov_len == size;
  };
  const bool has_operand = atomic.operation != AtomicOperation::read;
  const bool fetches = !atomic.results.empty();
  if (size > sizeof(std::uint64_t) || atomic.ranges.size() != 1 || atomic.ranges[0].size != size ||
      (has_operand ? !is_word(atomic.operands) : !fetches) ||
      (compares(atomic.operation) && !is_word(atomic.comparands)) ||
      (fetches && !is_word(atomic.results)) || has(atomic.flags, Flags::has_data) ||
      peer.failed() || !peer.outgoing.empty() || peer.queued.size() >= Outbox::max_queued_bytes ||
      DirectAccess::holds_order(peer)) {
    return false;
  }
  WordAtomic word{.key = atomic.ranges[0].key,
                  .address = atomic.ranges[0].address,
                  .operation = atomic.operation,
                  .type = atomic.type,
                  .fetches = fetches};
  if (has_operand) copy_word(&word.operand, atomic.operands[0].iov_base, size);
  if (compares(atomic.operation)) copy_word(&word.comparand, atomic.comparands[0].iov_base, size);
  ++peer.sent.messages;
  peer.sent.bytes += atomic_payload_size(atomic.operation, size);
  outbox_.send_packet(peer, bytes_of(word));
  waker_.on_request(peer);
  peer.accesses->words.push({atomic.context, fetches ? atomic.results[0].iov_base : nullptr,
                             static_cast<std::uint16_t>(size), atomic.flags});
  return true;
}

void Initiator::end_word(Partner& peer, Status status, std::uint64_t value) {
  const PendingWord word = peer.accesses->words.pop();
  Waker::on_answer(peer);
  if (word.result != nullptr && status == Status::ok) copy_word(word.result, &value, word.size);
  completions_.finish(
      {.context = word.context,
       .peer = transport_.peers().id_of(peer),
       .operation = word.result != nullptr ? Operation::fetching_atomic : Operation::atomic,
       .status = status},
      word.flags);
}

bool Initiator::on_word_result(Partner& peer, const WordResult& result) {
  if (!peer.accesses || peer.accesses->words.empty() ||
      result.header.id > static_cast<TransferId>(Status::system_error)) {
    return false;
  }
  end_word(peer, static_cast<Status>(result.header.id), result.value);
  return true;
}

void Initiator::fail(Partner& peer) {
  direct_.fail(peer);
  while (peer.accesses && !peer.accesses->words.empty()) {
    end_word(peer, transport_.peers().explain(peer), 0);
  }
}

void Initiator::mark_awaited() {
  direct_.mark_awaited();
  waker_.mark_awaited();
}

void Initiator::submit_atomic(Outgoing& transfer, const Request& request, const Scatter& results) {
  Outbox::set_source(transfer, Scatter(transfer.storage), Flags::none);
  if (request.operation == Operation::fetching_atomic) {
    submit_for_reply(transfer, request, results);
  } else {
    submit_confirmed(transfer, request);
  }
}

Status Initiator::atomic(Partner& peer, const Atomic& atomic) {
  if (!within_limit(atomic.operands, atomic.comparands, atomic.results, atomic.ranges)) {
    return Status::invalid_argument;
  }
  const std::size_t element = atomic_element_size(atomic.operation, atomic.type);
  if (element == 0) return Status::unsupported;
  if (start_word(peer, atomic, element)) return Status::ok;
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
      operands.size() + comparands.size() != carried ||
      ((fetches || reads) && results.size() != size)) {
    return Status::invalid_argument;
  }
  if (!reads && operands.size() != size) return Status::invalid_argument;
  if (const Status status = admit(peer, atomic.flags, true); status != Status::ok) return status;

  Outgoing& transfer = create(peer, request);
  transfer.head.operation = atomic.operation;
  transfer.head.type = atomic.type;
  transfer.storage.resize(carried);
  operands.gather(0, operands.size(), transfer.storage.data());
  comparands.gather(0, comparands.size(), transfer.storage.data() + operands.size());
  submit_atomic(transfer, request, results);
  return Status::ok;
}

Status Initiator::batch(Partner& peer, const Batch& batch) {
  const std::size_t element = atomic_element_size(batch.operation, batch.type);
  if (element == 0 || compares(batch.operation)) return Status::unsupported;
  const std::optional<std::size_t> size = batch_size(batch.blocks, element);
  const bool reads = batch.operation == AtomicOperation::read;
  if (!size || (*size != 0 && (reads ? batch.results : batch.operands) == nullptr)) {
    return Status::invalid_argument;
  }
  if (const Status status = admit(peer, batch.flags, true); status != Status::ok) return status;

  const Request request{Purpose::batch,
                        batch.results != nullptr ? Operation::fetching_atomic : Operation::atomic,
                        {{RemoteRange{0, *size, batch.key}}, 1},
                        0,
                        batch.context,
                        batch.flags};
  Outgoing& transfer = create(peer, request);
  transfer.head.operation = batch.operation;
  transfer.head.type = batch.type;
  const auto blocks = std::as_bytes(batch.blocks);
  const ByteView operands(static_cast<const std::byte*>(batch.operands), reads ? 0 : *size);
  transfer.storage.reserve(blocks.size() + operands.size());
  transfer.storage.assign(blocks.begin(), blocks.end());
  transfer.storage.insert(transfer.storage.end(), operands.begin(), operands.end());
  submit_atomic(transfer, request, {batch.results, *size});
  return Status::ok;
}

}  // namespace weft::protocol
