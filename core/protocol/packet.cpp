#include "core/protocol/packet.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace weft::protocol {
namespace {

/// Its one range has the key and the size. The blocks come before the operands.
bool batch_fits(const TransferHeader& head, const Ranges& ranges) {
  const std::uint64_t operands = atomic_payload_size(head.operation, ranges.size());
  return ranges.count == 1 && ranges.size() <= max_batch_size && !compares(head.operation) &&
         atomic_element_size(head.operation, head.type) != 0 && head.length >= operands &&
         head.length - operands <= max_batch_blocks * sizeof(RemoteBlocks) &&
         (head.length - operands) % sizeof(RemoteBlocks) == 0;
}

bool purpose_fits(const Packet& packet) {
  const TransferHeader& head = packet.head;
  const bool wants_fin = head.envelope.header.id != 0;
  if (head.is_request_to_send() && !wants_fin) return false;
  switch (head.purpose) {
    case Purpose::message:
      return head.range_count == 0 &&
             ((head.is_request_to_send() && !head.eager()) || head.length <= max_eager_size);
    case Purpose::write:
      return wants_fin && head.length == packet.ranges.size();
    case Purpose::read:
      return !wants_fin && head.reply_to != 0 && head.length == 0;
    case Purpose::atomic:
      return !head.is_request_to_send() && wants_fin == (head.reply_to == 0) &&
             atomic_fits(head.operation, head.type, packet.ranges) &&
             head.length == atomic_payload_size(head.operation, packet.ranges.size());
    case Purpose::batch:
      return !head.is_request_to_send() && wants_fin == (head.reply_to == 0) &&
             batch_fits(head, packet.ranges);
    case Purpose::reply:
      return head.range_count == 0 && head.reply_to != 0;
  }
  return false;
}

bool take_remote_buffer(ByteView& bytes, memory::RemoteBuffer& remote) {
  const ByteView whole = std::exchange(bytes, {});
  if (whole.size() > sizeof remote) return false;
  remote = {};
  copy_bytes(&remote, whole.data(), whole.size());
  return remote.key_count() <= memory::max_stripes && whole.size() == remote.wire_size();
}

bool parse_first(ByteView bytes, Packet& packet) {
  TransferHeader& head = packet.head;
  if (!take(bytes, head) || head.range_count > max_segments) return false;
  packet.ranges.count = head.range_count;
  for (std::size_t i = 0; i < head.range_count; ++i) {
    if (!take(bytes, packet.ranges.items[i])) return false;
  }
  if (head.is_request_to_send() && !take_remote_buffer(bytes, packet.remote)) return false;
  packet.payload = bytes;
  return bytes.size() <= head.length && purpose_fits(packet);
}

bool parse_control(ByteView bytes, Packet& packet) {
  if (!take(bytes, packet.control) || !bytes.empty()) return false;
  const std::uint32_t code = packet.control.code;
  const bool is_status = code <= static_cast<std::uint32_t>(Status::system_error);
  switch (packet.kind()) {
    case PacketKind::fin:
    case PacketKind::shared:
    case PacketKind::verified:
      return is_status;
    case PacketKind::reject:
      return is_status && code != 0;
    case PacketKind::clear_to_send:
    case PacketKind::verify:
      return packet.control.other != 0;
    case PacketKind::share:
    case PacketKind::revoke:
    case PacketKind::revoked:
    case PacketKind::inquiry:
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

std::optional<std::size_t> batch_size(std::span<const RemoteBlocks> blocks, std::size_t element) {
  if (blocks.size() > max_batch_blocks) return std::nullopt;
  std::uint64_t size = 0;
  for (const RemoteBlocks& run : blocks) {
    size += std::uint64_t{run.size} * run.count;
    if (run.size == 0 || run.size % element != 0 || size > max_batch_size) return std::nullopt;
  }
  return size;
}

bool parse_packet(ByteView& frame, Packet& packet) {
  if (frame.size() < sizeof(PacketHeader)) return false;
  const auto header = load<PacketHeader>(frame.data());
  if (header.size < sizeof header || header.size > frame.size()) return false;
  ByteView bytes = frame.first(header.size);
  frame = frame.subspan(header.size);

  packet.head.envelope.header = header;
  packet.payload = bytes;
  switch (header.kind) {
    case PacketKind::message:
      if (!take(bytes, packet.head.envelope)) return false;
      packet.payload = bytes;
      break;
    case PacketKind::first:
      if (!parse_first(bytes, packet)) return false;
      break;
    case PacketKind::fragment:
      packet.payload = bytes.subspan(sizeof header);
      break;
    case PacketKind::grant:
      return bytes.size() == sizeof(Grant);
    case PacketKind::assist:
      return bytes.size() >= sizeof(Assist);
    case PacketKind::assisted:
      return bytes.size() >= sizeof(Assisted);
    case PacketKind::word_atomic:
      return bytes.size() == sizeof(WordAtomic);
    case PacketKind::word_result:
      return bytes.size() == sizeof(WordResult);
    default:
      return parse_control(bytes, packet);
  }
  // In shared memory, the sender could have changed it between the two reads.
  return packet.kind() == header.kind;
}

}  // namespace weft::protocol
