#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/memory/remote_buffer.hpp"
#include "weft/endpoint.hpp"

// The packets inside a lane's frames. docs/wire-protocol.md describes the exchanges.
namespace weft::protocol {

/// Names a transfer at the endpoint that owns it. 0 names none.
using TransferId = std::uint32_t;

enum class PacketKind : std::uint8_t {
  message = 1,  ///< A whole message: Envelope, then its bytes.
  first,     ///< Starts any other transfer: TransferHeader, ranges, then bytes or a RemoteBuffer.
  fragment,  ///< More bytes of the transfer that the sender last started.
  // The rest are Control packets, which may overtake transfers. `id` is the receiver's.
  fin,            ///< Your transfer has ended with status `code`; I took `length` bytes myself.
  reject,         ///< The reply that you await will not come, because of status `code`.
  clear_to_send,  ///< Send `length` of the bytes that you asked to, as a reply to `other`.
  share,          ///< If you win ticket `code`, copy `length` bytes from `offset` to `address`.
  shared,         ///< My share is copied, with status `code`.
  throttle,  ///< If `code` is 1, use rendezvous for all but small messages; if 0, stop doing so.
  verify,    ///< I took `length` bytes of your region myself, for `other`. Is it still exposed?
  verified,  ///< If `code` is 0, the region outlasted your read.
  revoke,    ///< Stop using the grant of piece `length`, with key `offset` and base `address`.
  revoked,   ///< I no longer do.
  // Each of these is the struct of the same name.
  grant,
  assist,
  assisted,
  word_atomic,
  word_result,
  /// A Control: report your node's status to me. I have `length` milliseconds of patience.
  inquiry,
};

struct PacketHeader {
  static constexpr std::uint8_t tagged = static_cast<std::uint8_t>(Flags::tagged);
  static constexpr std::uint8_t has_data = static_cast<std::uint8_t>(Flags::has_data);
  static constexpr std::uint8_t request_to_send = 1;  ///< The bytes wait at the sender.
  static constexpr std::uint8_t eager = 8;            ///< Take them even if no receive is posted.
  static constexpr std::uint8_t synchronous = 16;  ///< Answer a message only once it is received.
  static constexpr std::uint8_t wants_grant = 32;  ///< I would access the first range directly.

  PacketKind kind{};
  std::uint8_t flags = 0;
  std::uint16_t size = 0;  ///< Of the whole packet.
  TransferId id = 0;       ///< In a message or first packet, the sender's, if it wants a `fin`.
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

constexpr unsigned wire_flags(Flags flags) {
  return static_cast<unsigned>(flags) & (PacketHeader::tagged | PacketHeader::has_data);
}

constexpr Envelope envelope_of(Flags flags, std::uint64_t tag, std::uint64_t data) {
  return {{.flags = static_cast<std::uint8_t>(wire_flags(flags))}, tag, data};
}

enum class Purpose : std::uint8_t { message = 1, write, read, atomic, reply, batch };

struct TransferHeader {
  Envelope envelope;
  std::uint64_t length = 0;  ///< The bytes that follow, or wait at the sender.
  TransferId reply_to = 0;   ///< The transfer that awaits this reply, or the reply to this.
  Purpose purpose{};
  std::uint8_t range_count = 0;
  AtomicOperation operation{};
  AtomicType type{};

  bool is_request_to_send() const {
    return (envelope.header.flags & PacketHeader::request_to_send) != 0;
  }
  bool wants_grant() const { return (envelope.header.flags & PacketHeader::wants_grant) != 0; }
  bool eager() const { return (envelope.header.flags & PacketHeader::eager) != 0; }
};
static_assert(sizeof(TransferHeader) == 40 && sizeof(RemoteRange) == 24);

struct Control {
  PacketHeader header;
  TransferId other = 0;
  std::uint32_t code = 0;
  std::uint64_t length = 0;
  std::uint64_t offset = 0;
  std::uint64_t address = 0;
};
static_assert(sizeof(Control) == 40);

template <typename Body>
constexpr PacketHeader header_of(PacketKind kind, TransferId id = 0) {
  return {kind, 0, sizeof(Body), id};
}

constexpr PacketHeader control_header(PacketKind kind, TransferId id) {
  return header_of<Control>(kind, id);
}

/// Lets its receiver access one piece of a pinned region by itself, until it is revoked.
struct Grant {
  PacketHeader header = header_of<Grant>(PacketKind::grant);
  RegionKey key = 0;
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  std::uint64_t piece = 0;
  std::uint64_t epoch = 0;  ///< For a single copy.
  std::uint16_t may_write = 0;
  std::uint16_t needs_flush = 0;
  std::uint32_t reserved = 0;
  memory::RemoteBuffer remote;  ///< With no means, it says that the piece cannot be pinned.

  std::uint64_t address_of(const RemoteRange& range) const {
    return remote.address + (range.address - base);
  }
};
static_assert(sizeof(Grant) == 88);

/// If you win the ticket in the header's id, make this access to your region for me.
struct Assist {
  PacketHeader header;
  RegionKey key = 0;
  std::uint64_t address = 0;
  /// In the sender's memory, for a single copy. If 0, the bytes follow this, or the answer.
  std::uint64_t buffer = 0;
  std::uint64_t size : 63 = 0;
  std::uint64_t is_write : 1 = 0;
};
static_assert(sizeof(Assist) == 40);

/// I have won the ticket in the header's id.
struct Assisted {
  PacketHeader header;
  std::uint64_t has_copied = 0;
};

/// An atomic on one element of up to 8 bytes. It needs no transfer, as results come in order.
struct WordAtomic {
  PacketHeader header = header_of<WordAtomic>(PacketKind::word_atomic);
  RegionKey key = 0;
  std::uint64_t address = 0;
  std::uint64_t operand = 0;
  std::uint64_t comparand = 0;
  AtomicOperation operation{};
  AtomicType type{};
  std::uint16_t fetches = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(WordAtomic) == 48);

struct WordResult {
  PacketHeader header;  ///< Its id is a Status.
  std::uint64_t value = 0;
};
static_assert(sizeof(WordResult) == 16 && sizeof(RemoteBlocks) == 24);

struct Ranges {
  std::array<RemoteRange, max_segments> items{};
  std::uint8_t count = 0;

  std::span<const RemoteRange> view() const { return {items.data(), count}; }
  /// The sum of the sizes, or the largest value if that overflows.
  std::uint64_t size() const;
};

/// What a `message` packet holds.
struct Message {
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  ByteView bytes;
  bool is_tagged = false;
  bool has_data = false;
  bool is_synchronous = false;
  TransferId id = 0;  ///< The sender's, if it wants a `fin`.
};

/// A packet whose fields are consistent with each other. Its kind says which members are set.
struct Packet {
  TransferHeader head;
  Ranges ranges;
  memory::RemoteBuffer remote;
  Control control;
  ByteView payload;  ///< From `grant` on, the whole packet, of which only the size is checked.

  PacketKind kind() const { return head.envelope.header.kind; }
  /// For a `first` packet, only the start of the bytes.
  Message message() const {
    const Envelope& envelope = head.envelope;
    const auto is = [&](unsigned flag) { return (envelope.header.flags & flag) != 0; };
    return {envelope.tag,
            envelope.data,
            payload,
            is(PacketHeader::tagged),
            is(PacketHeader::has_data),
            is(PacketHeader::synchronous),
            envelope.header.id};
  }
};

/// Takes one packet off the front of `frame`. False if it is malformed.
bool parse_packet(ByteView& frame, Packet& packet);

/// The first packet of `frame` as its header delimits it, unchecked but for staying in the frame.
inline ByteView first_packet(ByteView frame) {
  if (frame.size() < sizeof(PacketHeader)) return frame;
  return frame.first(std::min<std::size_t>(load<PacketHeader>(frame.data()).size, frame.size()));
}

/// The part of parse_packet that is worth inlining. True if `packet` is exactly one whole, tagged
/// message that wants no answer, as most are. It must be shorter than 64 KiB.
[[gnu::always_inline]] inline bool parse_plain_message(ByteView packet, Message& message) {
  if (packet.size() < sizeof(Envelope)) [[unlikely]]
    return false;
  constexpr std::uint64_t has_data = header_word({}, PacketHeader::has_data, 0);
  const auto header = load<std::uint64_t>(packet.data());
  if ((header & ~has_data) != header_word(PacketKind::message, PacketHeader::tagged, packet.size()))
      [[unlikely]] {
    return false;
  }
  message = {.tag = load<std::uint64_t>(packet.data() + offsetof(Envelope, tag)),
             .data = load<std::uint64_t>(packet.data() + offsetof(Envelope, data)),
             .bytes = packet.subspan(sizeof(Envelope)),
             .is_tagged = true,
             .has_data = (header & has_data) != 0};
  return true;
}

/// The bytes that an atomic on `size` bytes of the target carries.
constexpr std::uint64_t atomic_payload_size(AtomicOperation operation, std::uint64_t size) {
  if (operation == AtomicOperation::read) return 0;
  return compares(operation) ? 2 * size : size;
}

/// Whether the operation is defined and every range holds whole elements, within the limit.
bool atomic_fits(AtomicOperation operation, AtomicType type, const Ranges& ranges);

/// The bytes in all of a batch's blocks, unless it breaks a limit or splits an element.
std::optional<std::size_t> batch_size(std::span<const RemoteBlocks> blocks, std::size_t element);

/// The longest message that a sender may send before its receive is posted.
inline constexpr std::size_t max_eager_size = 1 << 20;

}  // namespace weft::protocol
