// Whatever parse_packet accepts must have the properties that the engine relies on unchecked.
#include "core/msg/packet.hpp"
#include "tests/fuzz/require.hpp"

namespace {

using namespace weft;
using namespace weft::msg;
using fuzz::require;

void check_atomic(const Packet& packet) {
  const Opening& opening = packet.opening;
  const std::size_t element = atomic_element_size(opening.operation, opening.type);
  require(element != 0 && !opening.offered() && opening.length <= 2 * max_atomic_size);
  std::uint64_t size = 0;
  for (const RemoteRange& range : packet.ranges.view()) {
    require(range.size <= max_atomic_size && range.size % element == 0);
    size += range.size;
  }
  require(opening.length == atomic_payload_size(opening.operation, size));
}

void check_opening(const Packet& packet) {
  const Opening& opening = packet.opening;
  require(packet.ranges.count <= max_segments && packet.payload.size() <= opening.length);
  require(opening.purpose >= Purpose::message && opening.purpose <= Purpose::reply);
  if (opening.offered()) require(packet.payload.empty() && opening.envelope.header.id != 0);
  // An unexpected message is given this much memory.
  if (opening.purpose == Purpose::message && !opening.offered()) {
    require(opening.length <= max_eager_size);
  }
  if (opening.purpose == Purpose::write) require(opening.length == packet.ranges.size());
  if (opening.purpose == Purpose::atomic) check_atomic(packet);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ByteView frame = fuzz::view_of(data, size);
  for (ByteView before = frame; !frame.empty(); before = frame) {
    Packet packet;
    if (!parse_packet(frame, packet)) break;
    require(frame.size() + sizeof(PacketHeader) <= before.size());
    require(fuzz::lies_within(packet.payload, before.first(before.size() - frame.size())));
    require(packet.kind() >= PacketKind::message && packet.kind() <= PacketKind::verified);
    if (packet.kind() == PacketKind::opening) check_opening(packet);
    if (packet.kind() == PacketKind::done || packet.kind() == PacketKind::refuse) {
      require(packet.control.code <= static_cast<std::uint32_t>(Status::system_error));
    }
  }
  return 0;
}
