// Whatever parse_packet accepts must have the properties that the worker relies on unchecked.
#include "core/protocol/packet.hpp"
#include "tests/fuzz/require.hpp"

namespace {

using namespace weft;
using namespace weft::protocol;
using fuzz::require;

void check_atomic(const Packet& packet) {
  const TransferHeader& head = packet.head;
  const std::size_t element = atomic_element_size(head.operation, head.type);
  require(element != 0 && !head.is_request_to_send() && head.length <= 2 * max_atomic_size);
  std::uint64_t size = 0;
  for (const RemoteRange& range : packet.ranges.view()) {
    require(range.size <= max_atomic_size && range.size % element == 0);
    size += range.size;
  }
  require(head.length == atomic_payload_size(head.operation, size));
}

void check_first(const Packet& packet) {
  const TransferHeader& head = packet.head;
  require(packet.ranges.count <= max_segments && packet.payload.size() <= head.length);
  require(head.purpose >= Purpose::message && head.purpose <= Purpose::batch);
  if (head.is_request_to_send()) require(packet.payload.empty() && head.envelope.header.id != 0);
  // An unexpected message is given this much memory.
  if (head.purpose == Purpose::message && !head.is_request_to_send()) {
    require(head.length <= max_eager_size);
  }
  if (head.purpose == Purpose::write) require(head.length == packet.ranges.size());
  if (head.purpose == Purpose::atomic) check_atomic(packet);
  if (head.purpose == Purpose::batch) {
    require(packet.ranges.count == 1 && packet.ranges.size() <= max_batch_size);
    require(head.length <= max_batch_size + max_batch_blocks * sizeof(RemoteBlocks));
    require(head.length >= atomic_payload_size(head.operation, packet.ranges.size()));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ByteView frame = fuzz::view_of(data, size);
  for (ByteView before = frame; !frame.empty(); before = frame) {
    Packet packet;
    if (!parse_packet(frame, packet)) break;
    require(frame.size() + sizeof(PacketHeader) <= before.size());
    require(fuzz::lies_within(packet.payload, before.first(before.size() - frame.size())));
    require(packet.kind() >= PacketKind::message && packet.kind() <= PacketKind::inquiry);
    if (packet.kind() == PacketKind::first) check_first(packet);
    if (packet.kind() == PacketKind::fin || packet.kind() == PacketKind::reject) {
      require(packet.control.code <= static_cast<std::uint32_t>(Status::system_error));
    }
  }
  return 0;
}
