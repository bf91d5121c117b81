#include "core/msg/packet.hpp"

#include <algorithm>
#include <limits>

namespace weft::msg {
namespace {

bool purpose_fits(const Packet& packet) {
  const Opening& opening = packet.opening;
  const bool wants_done = opening.envelope.header.id != 0;
  if (opening.offered() && !wants_done) return false;
  switch (opening.purpose) {
    case Purpose::message:
      return opening.range_count == 0 &&
             ((opening.offered() && !opening.eager()) || opening.length <= max_eager_size);
    case Purpose::write:
      return wants_done && opening.length == packet.ranges.size();
    case Purpose::read:
      return !wants_done && opening.reply_to != 0 && opening.length == 0;
    case Purpose::atomic:
      return !opening.offered() && wants_done == (opening.reply_to == 0) &&
             atomic_fits(opening.operation, opening.type, packet.ranges) &&
             opening.length == atomic_payload_size(opening.operation, packet.ranges.size());
    case Purpose::reply:
      return opening.range_count == 0 && opening.reply_to != 0;
  }
  return false;
}

bool parse_opening(ByteView bytes, Packet& packet) {
  Opening& opening = packet.opening;
  if (!take(bytes, opening) || opening.range_count > max_segments) return false;
  packet.ranges.count = opening.range_count;
  for (std::size_t i = 0; i < opening.range_count; ++i) {
    if (!take(bytes, packet.ranges.items[i])) return false;
  }
  if (opening.offered() && (!take(bytes, packet.exposure) || !bytes.empty())) return false;
  packet.payload = bytes;
  return bytes.size() <= opening.length && purpose_fits(packet);
}

bool parse_control(ByteView bytes, Packet& packet) {
  if (!take(bytes, packet.control) || !bytes.empty()) return false;
  const std::uint32_t code = packet.control.code;
  const bool is_status = code <= static_cast<std::uint32_t>(Status::system_error);
  switch (packet.kind()) {
    case PacketKind::done:
    case PacketKind::shared:
    case PacketKind::verified:
      return is_status;
    case PacketKind::refuse:
      return is_status && code != 0;
    case PacketKind::fetch:
    case PacketKind::verify:
      return packet.control.other != 0;
    case PacketKind::share:
      return true;
    case PacketKind::throttle:
      return code <= 1;
    default:
      return false;
  }
}

}  // namespace

std::uint64_t Ranges::size() const {
  std::uint64_t sum = 0;
  for (const RemoteRange& range : view()) {
    if (__builtin_add_overflow(sum, range.size, &sum)) {
      return std::numeric_limits<std::uint64_t>::max();
    }
  }
  return sum;
}

bool atomic_fits(AtomicOperation operation, AtomicType type, const Ranges& ranges) {
  const std::size_t element = atomic_element_size(operation, type);
  const auto items = ranges.view();
  return element != 0 && ranges.size() <= max_atomic_size &&
         std::all_of(items.begin(), items.end(),
                     [&](const RemoteRange& range) { return range.size % element == 0; });
}

bool parse_packet(ByteView& frame, Packet& packet) {
  if (frame.size() < sizeof(PacketHeader)) return false;
  const auto header = load<PacketHeader>(frame.data());
  if (header.size < sizeof header || header.size > frame.size()) return false;
  ByteView bytes = frame.first(header.size);
  frame = frame.subspan(header.size);

  packet.opening.envelope.header = header;
  switch (header.kind) {
    case PacketKind::message:
      if (!take(bytes, packet.opening.envelope)) return false;
      packet.payload = bytes;
      break;
    case PacketKind::opening:
      if (!parse_opening(bytes, packet)) return false;
      break;
    case PacketKind::fragment:
      packet.payload = bytes.subspan(sizeof header);
      break;
    default:
      return parse_control(bytes, packet);
  }
  // In shared memory, the sender could have changed it between the two reads.
  return packet.kind() == header.kind;
}

}  // namespace weft::msg
