#include "core/protocol/outbox.hpp"

#include "core/protocol/waker.hpp"

namespace weft::protocol {
namespace {

constexpr std::size_t max_queued_injects = 1024;
/// Bounds one peer's turn, so that a long transfer keeps neither other peers nor arrivals waiting.
constexpr int frames_per_turn = 32;
/// These leave one by one, so that the wire has work while the later ones are copied.
constexpr int unchained_frames = 4;

std::size_t ranges_on_wire(const Outgoing& transfer) {
  return transfer.head.purpose == Purpose::reply ? 0 : transfer.ranges.count;
}

/// What precedes the payload in the transfer's next packet.
std::size_t size_of_header(const Outgoing& transfer) {
  if (transfer.stage == Outgoing::Stage::streaming) return sizeof(PacketHeader);
  return sizeof(TransferHeader) + ranges_on_wire(transfer) * sizeof(RemoteRange);
}

/// The size of the transfer's next packet, if a frame had room for everything.
std::size_t size_of_rest(const Outgoing& transfer) {
  const TransferHeader& head = transfer.head;
  // Within a node a request has no keys, and then fits a short frame.
  const std::size_t buffer_size = transfer.peer->reach.is_remote
                                      ? sizeof(memory::RemoteBuffer)
                                      : memory::RemoteBuffer{}.wire_size();
  return size_of_header(transfer) +
         (head.is_request_to_send() ? buffer_size : head.length - transfer.sent);
}

std::size_t write_payload(Outgoing& transfer, std::byte* to, const std::byte* end) {
  const auto size = std::min<std::size_t>(transfer.head.length - transfer.sent, end - to);
  transfer.source.gather(transfer.sent, size, to);
  transfer.sent += size;
  transfer.peer->sent.bytes += size;
  return size;
}

std::size_t write_fragment(Outgoing& transfer, lane::Frame room) {
  PacketHeader header{.kind = PacketKind::fragment};
  header.size = sizeof header +
                write_payload(transfer, room.data() + sizeof header, room.data() + room.size());
  store(room.data(), header);
  return header.size;
}

std::size_t wanted_by(const Partner& peer) {
  if (peer.outgoing.empty()) return peer.queued.size();
  // Those behind the first are guessed to be like it.
  return peer.queued.size() +
         std::min(size_of_rest(peer.outgoing.front()), max_eager_size) * peer.outgoing_count;
}

}  // namespace

Status Outbox::admit(Partner& peer, Flags flags) {
  if (has(flags, Flags::inject)) {
    if (peer.failed() && !has(flags, Flags::report)) return transport_.peers().explain(peer);
    if (peer.queued.size() >= max_queued_bytes || peer.outgoing_count >= max_queued_injects) {
      return Status::again;
    }
  }
  return transfers_.has_room() ? Status::ok : Status::again;
}

void Outbox::send(Partner& peer, const Control& control) { send_packet(peer, bytes_of(control)); }

void Outbox::confirm(Partner& peer, TransferId id) {
  if (!peer.failed())
    store(queue(peer, sizeof(Control)), Control{control_header(PacketKind::fin, id)});
}

void Outbox::send_status(Partner& peer, PacketKind kind, TransferId id, Status status) {
  send(peer, {.header = control_header(kind, id), .code = static_cast<std::uint32_t>(status)});
}

Outgoing& Outbox::create(Partner& peer, Purpose purpose) {
  Outgoing& transfer = transfers_.create(peer);
  transfer.head.purpose = purpose;
  return transfer;
}

void Outbox::set_source(Outgoing& transfer, const Scatter& source, Flags flags) {
  transfer.head.length = source.size();
  transfer.source = source;
  if (!has(flags, Flags::inject)) return;
  transfer.storage = source.copy();
  transfer.source = Scatter(transfer.storage);
}

void Outbox::submit(Outgoing& transfer) {
  Partner& peer = *transfer.peer;
  if (peer.failed()) return end(transfer, transport_.peers().explain(peer));
  const bool is_next = peer.outgoing.empty();
  enqueue(transfer);
  if (is_next) flush(peer);
}

void Outbox::enqueue(Outgoing& transfer) {
  transfer.peer->outgoing.push_back(transfer);
  ++transfer.peer->outgoing_count;
  add_to_backlog(*transfer.peer);
}

void Outbox::dequeue(Outgoing& transfer) {
  transfer.hook.unlink();
  --transfer.peer->outgoing_count;
}

void Outbox::end(Outgoing& transfer, Status status) {
  if (transfer.operation == Operation::remote_read) {
    if (status == Status::ok) completions_.count(Operation::remote_read);
  } else if (transfer.operation) {
    if (transfer.operation >= Operation::read) Waker::on_answer(*transfer.peer);
    completions_.finish({.context = transfer.context,
                         .peer = transport_.peers().id_of(*transfer.peer),
                         .operation = *transfer.operation,
                         .status = status},
                        transfer.flags);
  }
  if (transfer.hook.is_linked()) dequeue(transfer);
  transfers_.destroy(transfer);
}

void Outbox::fail(Partner& peer) {
  if (!peer.queued.empty() && !peer.fate.left_in_order) transport_.peers().explain(peer);
  peer.queued = {};
  peer.backlog.unlink();
  transfers_.for_each([&](Outgoing& transfer) {
    if (transfer.peer != &peer) return;
    // A peer that was only stopped could still read through an XRC QP that its neighbours keep.
    transfer.keys.revoke();
    end(transfer, transport_.peers().explain(peer));
  });
}

void Outbox::mark_awaited() {
  for (Partner& peer : backlog_) peer.silence.awaited = true;
  transfers_.for_each([](Outgoing& transfer) { transfer.peer->silence.awaited = true; });
}

bool Outbox::flush() {
  bool sent = false;
  for (auto next = backlog_.begin(); next != backlog_.end();) sent |= flush(*next++);
  return sent;
}

bool Outbox::flush(Partner& peer) {
  std::optional<peer::Transport::Chain> chain;
  for (int frames = 0; frames < frames_per_turn; ++frames) {
    if (frames == unchained_frames) chain.emplace(peer);
    const std::size_t lead =
        peer.outgoing.empty() ? 0 : peer.queued.size() + size_of_header(peer.outgoing.front());
    const lane::Frame frame = transport_.reserve(peer, {wanted_by(peer), lead});
    if (frame.empty()) return frames != 0;
    if (const std::size_t used = fill(peer, frame); used != 0) transport_.commit(peer, used);
    if (peer.queued.empty() && peer.outgoing.empty()) {
      peer.backlog.unlink();
      break;
    }
  }
  return true;
}

std::size_t Outbox::fill(Partner& peer, lane::Frame frame) {
  std::size_t used = peer.queued.move_into(frame);
  while (peer.queued.empty() && !peer.outgoing.empty()) {
    const std::size_t written = write_packet(peer.outgoing.front(), frame.subspan(used), used == 0);
    if (written == 0) break;
    used += written;
  }
  return used;
}

std::size_t Outbox::write_packet(Outgoing& transfer, lane::Frame room, bool frame_is_empty) {
  if (!frame_is_empty && room.size() < std::min(size_of_rest(transfer), lane::min_frame_size)) {
    return 0;
  }
  const auto lease = transfer.from_region()
                         ? regions_.lease(transfer.ranges.view(), {.read = true}, transfer.admitted)
                         : std::nullopt;
  if (transfer.from_region() && !lease) {
    // Queued, not sent: the lane has a reservation open.
    store(queue(*transfer.peer, sizeof(Control)),
          Control{.header = control_header(PacketKind::reject, transfer.head.reply_to),
                  .code = static_cast<std::uint32_t>(Status::access_denied)});
    end(transfer, Status::access_denied);
    return 0;
  }

  const std::size_t written = transfer.stage == Outgoing::Stage::unsent
                                  ? write_first(transfer, room)
                                  : write_fragment(transfer, room);
  if (!transfer.head.is_request_to_send() && transfer.sent != transfer.head.length) {
    transfer.stage = Outgoing::Stage::streaming;
  } else if (transfer.wants_fin) {
    transfer.stage = Outgoing::Stage::awaiting;
    dequeue(transfer);
  } else {
    end(transfer, Status::ok);
  }
  return written;
}

std::size_t Outbox::write_first(Outgoing& transfer, lane::Frame room) {
  TransferHeader& head = transfer.head;
  head.range_count = ranges_on_wire(transfer);
  std::byte* next = room.data() + sizeof head;
  for (const RemoteRange& range : transfer.ranges.view().first(head.range_count)) {
    next = store(next, range);
  }
  if (!head.is_request_to_send()) {
    next += write_payload(transfer, next, room.data() + room.size());
  } else {
    const memory::RemoteBuffer remote = expose(transfer);
    std::memcpy(next, &remote, remote.wire_size());
    next += remote.wire_size();
  }

  PacketHeader& header = head.envelope.header;
  header.kind = PacketKind::first;
  header.size = next - room.data();
  header.id = transfer.wants_fin ? transfer.id : 0;
  store(room.data(), head);
  transfer.peer->sent.messages += head.purpose == Purpose::reply ? 0 : 1;
  return header.size;
}

memory::RemoteBuffer Outbox::expose(Outgoing& transfer) {
  Partner& peer = *transfer.peer;
  if (!transfer.source.contiguous()) return {};
  const ByteView bytes{transfer.source.start(), transfer.head.length};
  if (transport_.single_copy().may_expose_to(peer)) {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()),
            memory::RemoteBuffer::Means::process_memory};
  }
  if (!peer.reach.connection_lane) return {};
  return transport_.network()->rdma().expose(peer, bytes, transfer.keys);
}

}  // namespace weft::protocol
