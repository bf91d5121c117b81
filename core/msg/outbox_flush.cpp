// Packs what waits in the outbox into frames.
#include "core/msg/outbox.hpp"

namespace weft::msg {
namespace {

/// Bounds one peer's turn, so that a long transfer keeps neither other peers nor arrivals waiting.
constexpr int frames_per_turn = 32;

std::size_t ranges_on_wire(const Outgoing& transfer) {
  return transfer.opening.purpose == Purpose::reply ? 0 : transfer.ranges.count;
}

/// What precedes the payload in the transfer's next packet.
std::size_t size_of_header(const Outgoing& transfer) {
  if (transfer.stage == Outgoing::Stage::streaming) return sizeof(PacketHeader);
  return sizeof(Opening) + ranges_on_wire(transfer) * sizeof(RemoteRange);
}

/// The size of the transfer's next packet, if a frame had room for everything.
std::size_t size_of_rest(const Outgoing& transfer) {
  const Opening& opening = transfer.opening;
  return size_of_header(transfer) +
         (opening.offered() ? sizeof(peer::Exposure) : opening.length - transfer.sent);
}

std::size_t write_payload(Outgoing& transfer, std::byte* to, const std::byte* end) {
  const auto size = std::min<std::size_t>(transfer.opening.length - transfer.sent, end - to);
  transfer.source.gather(transfer.sent, size, to);
  transfer.sent += size;
  transfer.peer->sent.bytes += size;
  return size;
}

}  // namespace

bool Outbox::flush() {
  bool sent = false;
  for (auto next = backlog_.begin(); next != backlog_.end();) sent |= flush(*next++);
  return sent;
}

bool Outbox::flush(Correspondent& peer) {
  for (int frames = 0; frames < frames_per_turn; ++frames) {
    const std::size_t lead =
        peer.outgoing.empty() ? 0 : peer.queued.size() + size_of_header(peer.outgoing.front());
    const lane::Frame frame = transport_.reserve(peer, wanted_by(peer), lead);
    if (frame.empty()) return frames != 0;
    if (const std::size_t used = fill(peer, frame); used != 0) transport_.commit(peer, used);
    if (peer.queued.empty() && peer.outgoing.empty()) {
      peer.backlog.unlink();
      break;
    }
  }
  return true;
}

std::size_t Outbox::wanted_by(const Correspondent& peer) {
  if (peer.outgoing.empty()) return peer.queued.size();
  // Those behind the first are guessed to be like it.
  return peer.queued.size() +
         std::min(size_of_rest(peer.outgoing.front()), max_eager_size) * peer.outgoing_count;
}

std::size_t Outbox::fill(Correspondent& peer, lane::Frame frame) {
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
    queue(*transfer.peer, {.header = control_header(PacketKind::refuse, transfer.opening.reply_to),
                           .code = static_cast<std::uint32_t>(Status::access_denied)});
    end(transfer, Status::access_denied);
    return 0;
  }

  const std::size_t written = transfer.stage == Outgoing::Stage::opening
                                  ? write_opening(transfer, room)
                                  : write_fragment(transfer, room);
  if (!transfer.opening.offered() && transfer.sent != transfer.opening.length) {
    transfer.stage = Outgoing::Stage::streaming;
  } else if (transfer.wants_done) {
    transfer.stage = Outgoing::Stage::awaiting;
    dequeue(transfer);
  } else {
    end(transfer, Status::ok);
  }
  return written;
}

std::size_t Outbox::write_opening(Outgoing& transfer, lane::Frame room) {
  Opening& opening = transfer.opening;
  opening.range_count = ranges_on_wire(transfer);
  std::byte* next = room.data() + sizeof opening;
  for (const RemoteRange& range : transfer.ranges.view().first(opening.range_count)) {
    next = store(next, range);
  }
  if (!opening.offered()) {
    next += write_payload(transfer, next, room.data() + room.size());
  } else if (transfer.source.contiguous()) {
    next = store(next, transport_.expose(*transfer.peer, {transfer.source.start(), opening.length},
                                         transfer.registration));
  } else {
    next = store(next, peer::Exposure{});
  }

  PacketHeader& header = opening.envelope.header;
  header.kind = PacketKind::opening;
  header.size = next - room.data();
  header.id = transfer.wants_done ? transfer.id : 0;
  store(room.data(), opening);
  transfer.peer->sent.messages += opening.purpose == Purpose::reply ? 0 : 1;
  return header.size;
}

std::size_t Outbox::write_fragment(Outgoing& transfer, lane::Frame room) {
  PacketHeader header{.kind = PacketKind::fragment};
  header.size = sizeof header +
                write_payload(transfer, room.data() + sizeof header, room.data() + room.size());
  store(room.data(), header);
  return header.size;
}

}  // namespace weft::msg
