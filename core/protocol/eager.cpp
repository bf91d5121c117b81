#include "core/protocol/eager.hpp"

namespace weft::protocol {
namespace {

Operation operation_of_send(Flags flags) {
  return has(flags, Flags::tagged) ? Operation::tagged_send : Operation::send;
}

// In a ring, the receiver spins on the first cache line, which is therefore written last.
void write_whole_payload(std::byte* to, ByteView bytes) {
  const std::size_t size = bytes.size();
  if (size > lane::ShmLane::longest_in_ring) return void(std::memcpy(to, bytes.data(), size));
  if (size <= max_short_copy) return copy_short(to, bytes.data(), size);
  copy_mostly_short(to + max_short_copy, bytes.data() + max_short_copy, size - max_short_copy);
  std::memcpy(to, bytes.data(), max_short_copy);
}

}  // namespace

Status EagerSender::send(Partner& peer, const Send& send, const Scatter& source) {
  if (has(send.flags, Flags::inject) && source.size() > max_inject_size) return Status::too_large;
  if (const Status admitted = outbox_.admit(peer, send.flags); admitted != Status::ok) {
    return admitted;
  }

  // Whether a send waits for its receive follows from sizes and addresses alone, never from timing:
  // a program that counts on buffering must not work on one day and hang on the next.
  const bool eager = source.size() <= max_inject_size ||
                     (!peer.is_full && source.size() <= rendezvous_.eager_limit(peer));
  const bool by_request =
      !eager || (source.contiguous() && peer::SingleCopy::is_faster(peer, source.size()));
  const bool synchronous = has(send.flags, Flags::synchronous);
  const bool wants_fin = by_request || synchronous || has(send.flags, Flags::confirm);
  if (!wants_fin && send_whole(peer, send, source, 0)) {
    completions_.finish_send(send.context, operation_of_send(send.flags), send.flags);
    return Status::ok;
  }

  Outgoing& transfer = outbox_.create(peer, Purpose::message);
  transfer.wants_fin = wants_fin;
  transfer.operation = operation_of_send(send.flags);
  transfer.context = send.context;
  transfer.flags = send.flags;
  transfer.head.envelope = envelope_of(send.flags, send.tag, send.data);
  if (wants_fin && !by_request && send_whole(peer, send, source, transfer.id)) {
    transfer.stage = Outgoing::Stage::awaiting;
    return Status::ok;
  }
  if (by_request || synchronous) {  // A plain request is answered only once it is received.
    transfer.head.envelope.header.flags |=
        PacketHeader::request_to_send | (eager && !synchronous ? PacketHeader::eager : 0);
  }
  Outbox::set_source(transfer, source, send.flags);
  outbox_.submit(transfer);
  return Status::ok;
}

template <typename Write>
[[gnu::always_inline]] inline bool EagerSender::write_to_lane(Partner& peer, std::size_t size,
                                                              Write write) {
  const lane::Frame frame = transport_.reserve(peer, {size, sizeof(Envelope)});
  if (frame.size() < size) return false;
  write(frame.data());
  transport_.commit(peer, size);
  return true;
}

bool EagerSender::send_now(Partner& peer, Flags flags, ByteView bytes, std::uint64_t tag,
                           std::uint64_t data) {
  if (peer.backlog.is_linked() || peer.outlet == peer::Outlet::none || peer.is_full ||
      bytes.size() > rendezvous_.eager_limit(peer)) {
    return false;
  }
  return write_to_lane(peer, sizeof(Envelope) + bytes.size(), [&](std::byte* to) {
    write_whole_payload(to + sizeof(Envelope), bytes);
    store_envelope(to, flags, bytes.size(), tag, data);
    count(peer, bytes.size());
  });
}

bool EagerSender::send_whole(Partner& peer, const Send& send, const Scatter& source,
                             TransferId id) {
  const std::size_t size = sizeof(Envelope) + source.size();
  const auto write = [&](std::byte* to) {
    if (source.contiguous()) {
      write_whole_payload(to + sizeof(Envelope), {source.start(), source.size()});
    } else {
      source.gather(0, source.size(), to + sizeof(Envelope));
    }
    store_envelope(to, send.flags, source.size(), send.tag, send.data, id);
    count(peer, source.size());
  };
  const bool is_small = source.size() <= max_inject_size;
  const bool shares_a_frame = is_small && may_share_a_frame(send.flags) && note_send(peer);
  if (peer.backlog.is_linked() && (!shares_a_frame || peer.queued.size() >= bundle_size)) {
    outbox_.flush(peer);
  }
  if (!peer.backlog.is_linked() && !shares_a_frame && write_to_lane(peer, size, write)) return true;
  // A send that is to be reported waits for a lane, so that it can still report that none came.
  const bool may_queue = is_small && peer.outgoing.empty() &&
                         peer.queued.size() < Outbox::max_queued_bytes &&
                         (peer.outlet != peer::Outlet::none || !has(send.flags, Flags::report));
  if (!may_queue || peer.failed()) return false;
  write(outbox_.queue(peer, size));
  return true;
}

}  // namespace weft::protocol
