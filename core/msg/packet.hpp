#pragma once

#include <array>
#include <cstdint>

#include "core/base/bytes.hpp"
#include "core/peer/exposure.hpp"
#include "weft/endpoint.hpp"

// The packets inside a lane's frames. docs/wire-protocol.md describes the exchanges.
namespace weft::msg {

/// Names a transfer at the endpoint that owns it. 0 names none.
using TransferId = std::uint32_t;

enum class PacketKind : std::uint8_t {
  message = 1,  ///< A whole message: Envelope, then its bytes.
  opening,   ///< Starts any other transfer: Opening, ranges, then an exposure or the first bytes.
  fragment,  ///< More bytes of the transfer that the sender last opened.
  // The rest are Control packets, which may overtake transfers. `id` is the receiver's.
  done,      ///< Your transfer has ended with status `code`; I took `length` bytes myself.
  refuse,    ///< The reply that you await will not come, because of status `code`.
  fetch,     ///< Send `length` of the bytes that you offered, as a reply to `other`.
  share,     ///< If you win ticket `code`, copy `length` bytes from `offset` to `address`.
  shared,    ///< My share is copied, with status `code`.
  throttle,  ///< If `code` is 1, offer messages instead of sending them; if 0, stop doing so.
  verify,    ///< I took `length` bytes of your region myself, for `other`. Is it still exposed?
  verified,  ///< If `code` is 0, the region outlasted your read.
};

struct PacketHeader {
  static constexpr std::uint8_t tagged = static_cast<std::uint8_t>(Flags::tagged);
  static constexpr std::uint8_t has_data = static_cast<std::uint8_t>(Flags::has_data);
  static constexpr std::uint8_t offered = 1;       ///< The bytes wait at the sender.
  static constexpr std::uint8_t eager = 8;         ///< Take them even if no receive is posted.
  static constexpr std::uint8_t synchronous = 16;  ///< Answer a message only once it is received.

  PacketKind kind{};
  std::uint8_t flags = 0;
  std::uint16_t size = 0;  ///< Of the whole packet.
  TransferId id = 0;       ///< In a message or opening, the sender's, if it wants a `done`.
};
static_assert(sizeof(PacketHeader) == 8 && PacketHeader::tagged == 2 &&
              PacketHeader::has_data == 4);

/// A header as one word. `size` must fit its field.
constexpr std::uint64_t header_word(PacketKind kind, unsigned flags, std::uint64_t size,
                                    std::uint64_t id = 0) {
  return static_cast<std::uint8_t>(kind) + (flags << 8) + (size << 16) + (id << 32);
}

struct Envelope {
  PacketHeader header;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
};
static_assert(sizeof(Envelope) == 24);

enum class Purpose : std::uint8_t { message = 1, write, read, atomic, reply };

struct Opening {
  Envelope envelope;
  std::uint64_t length = 0;  ///< The bytes that follow or are offered.
  TransferId reply_to = 0;   ///< The transfer that awaits this reply, or the reply to this.
  Purpose purpose{};
  std::uint8_t range_count = 0;
  AtomicOperation operation{};
  AtomicType type{};

  bool offered() const { return (envelope.header.flags & PacketHeader::offered) != 0; }
  bool eager() const { return (envelope.header.flags & PacketHeader::eager) != 0; }
};
static_assert(sizeof(Opening) == 40 && sizeof(RemoteRange) == 24);

struct Control {
  PacketHeader header;
  TransferId other = 0;
  std::uint32_t code = 0;
  std::uint64_t length = 0;
  std::uint64_t offset = 0;
  std::uint64_t address = 0;
};
static_assert(sizeof(Control) == 40);

constexpr PacketHeader control_header(PacketKind kind, TransferId id) {
  return {kind, 0, sizeof(Control), id};
}

struct Ranges {
  std::array<RemoteRange, max_segments> items{};
  std::uint8_t count = 0;

  std::span<const RemoteRange> view() const { return {items.data(), count}; }
  /// The sum of the sizes, or the largest value if that overflows.
  std::uint64_t size() const;
};

/// A packet whose fields are consistent with each other. Its kind says which members are set.
struct Packet {
  Opening opening;
  Ranges ranges;
  peer::Exposure exposure;
  Control control;
  ByteView payload;

  PacketKind kind() const { return opening.envelope.header.kind; }
};

/// Takes one packet off the front of `frame`. False if it is malformed.
bool parse_packet(ByteView& frame, Packet& packet);

/// The bytes that an atomic on `size` bytes of the target carries.
constexpr std::uint64_t atomic_payload_size(AtomicOperation operation, std::uint64_t size) {
  if (operation == AtomicOperation::read) return 0;
  return compares(operation) ? 2 * size : size;
}

/// Whether the operation is defined and every range holds whole elements, within the limit.
bool atomic_fits(AtomicOperation operation, AtomicType type, const Ranges& ranges);

/// The longest message that a sender may send before its receive is posted.
inline constexpr std::size_t max_eager_size = 1 << 20;

}  // namespace weft::msg
