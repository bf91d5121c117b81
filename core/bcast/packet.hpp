#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

// The broadcast wire format, as docs/broadcast.md specifies it.
namespace weft::bcast {

/// A member's place in its group's list.
using Rank = std::uint32_t;
/// Counts a group's fragments from 0, across all broadcasts and roots. It never wraps.
using Sequence = std::uint64_t;

inline constexpr std::uint8_t wire_version = 1;
inline constexpr std::size_t header_size = 32;
inline constexpr std::size_t max_packet_size = 4096;
inline constexpr std::size_t max_fragment_size = max_packet_size - header_size;

/// Values are part of the wire format: only append.
enum class Kind : std::uint8_t {
  data,       ///< Fragment `sequence` of a broadcast whose root is `subject`.
  announce,   ///< The leader `subject` holds every fragment before `sequence`.
  request,    ///< `count` fragments from `sequence` on are missing; `subject` holds them.
  report,     ///< Everyone on the sender's side has consumed the fragments before `sequence`.
  joined,     ///< The sender's subtree has joined, and can take fragments of `count` bytes.
  probe,      ///< Does multicast arrive?
  last_call,  ///< No more probes will come.
  heard,      ///< The sender's subtree has heard a probe.
  verdict,    ///< Use multicast, with fragments of `count` bytes.
  abort,      ///< The group has failed; the payload says why.
};

struct PacketFlags {
  bool last = false;    ///< data: it ends its broadcast.
  bool repair = false;  ///< data: it answers a request.
  bool lossy = false;   ///< report: someone on the sender's side has lately lost a fragment.
  bool left = false;    ///< report: everyone on the sender's side has left the group.
  bool veto = false;    ///< joined, heard, verdict: not so; the payload says why.

  bool operator==(const PacketFlags&) const = default;
};

struct Packet {
  Kind kind = Kind::data;
  PacketFlags flags = {};
  Sequence sequence = 0;
  Rank subject = 0;
  std::uint32_t count = 0;
  std::span<const std::byte> payload = {};
};

/// Which group a packet belongs to, and which member put it on the wire.
struct Envelope {
  std::uint64_t group = 0;
  Rank sender = 0;
};

struct Received {
  Envelope envelope;
  Packet packet;
};

/// What goes before the packet's payload.
std::array<std::byte, header_size> encode_header(const Envelope& envelope, const Packet& packet);

/// Empty for anything but a well-formed packet of this version. The payload points into `bytes`.
std::optional<Received> decode(std::span<const std::byte> bytes);

inline bool of_another_version(std::span<const std::byte> bytes) {
  return !bytes.empty() && bytes[0] != std::byte{wire_version};
}

/// Text as a payload, cut to fit.
std::span<const std::byte> as_payload(std::string_view text);
std::string_view as_text(std::span<const std::byte> payload);

}  // namespace weft::bcast
