#include "core/bcast/packet.hpp"

#include <algorithm>
#include <bit>

#include "core/base/bytes.hpp"

namespace weft::bcast {
namespace {

struct WireHeader {
  std::uint8_t version;
  std::uint8_t kind;
  std::uint8_t flags;
  std::uint8_t reserved;
  std::uint32_t sender;
  std::uint64_t group;
  std::uint64_t sequence;
  std::uint32_t subject;
  std::uint32_t count;
};
static_assert(sizeof(WireHeader) == header_size);

/// From the lowest bit up.
constexpr std::array flag_bits = {&PacketFlags::last, &PacketFlags::repair, &PacketFlags::lossy,
                                  &PacketFlags::left, &PacketFlags::veto};

bool payload_fits(const Packet& packet) {
  const bool needs_payload =
      packet.kind == Kind::data || packet.kind == Kind::abort || packet.flags.veto;
  return needs_payload != packet.payload.empty();
}

}  // namespace

std::array<std::byte, header_size> encode_header(const Envelope& envelope, const Packet& packet) {
  WireHeader header{.version = wire_version, .kind = static_cast<std::uint8_t>(packet.kind)};
  for (std::size_t bit = 0; bit < flag_bits.size(); ++bit) {
    if (packet.flags.*flag_bits[bit]) header.flags |= 1U << bit;
  }
  header.sender = envelope.sender;
  header.group = envelope.group;
  header.sequence = packet.sequence;
  header.subject = packet.subject;
  header.count = packet.count;
  return std::bit_cast<std::array<std::byte, header_size>>(header);
}

std::optional<Received> decode(std::span<const std::byte> bytes) {
  if (bytes.size() < header_size || bytes.size() > max_packet_size) return std::nullopt;
  const auto header = load<WireHeader>(bytes.data());
  if (header.version != wire_version || header.kind > static_cast<std::uint8_t>(Kind::abort) ||
      header.flags >> flag_bits.size() != 0 || header.reserved != 0) {
    return std::nullopt;
  }
  Packet packet{.kind = static_cast<Kind>(header.kind),
                .sequence = header.sequence,
                .subject = header.subject,
                .count = header.count,
                .payload = bytes.subspan(header_size)};
  for (std::size_t bit = 0; bit < flag_bits.size(); ++bit) {
    packet.flags.*flag_bits[bit] = (header.flags >> bit & 1U) != 0;
  }
  if (!payload_fits(packet)) return std::nullopt;
  return Received{{header.group, header.sender}, packet};
}

std::span<const std::byte> as_payload(std::string_view text) {
  return std::as_bytes(std::span(text.data(), std::min(text.size(), max_fragment_size)));
}

std::string_view as_text(std::span<const std::byte> payload) {
  return {reinterpret_cast<const char*>(payload.data()), payload.size()};
}

}  // namespace weft::bcast
