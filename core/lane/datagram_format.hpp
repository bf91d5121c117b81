#pragma once

#include <cstdint>

#include "core/base/bytes.hpp"
#include "core/lane/address.hpp"
#include "core/lane/reliability.hpp"

namespace weft::lane {

enum class DatagramKind : std::uint8_t {
  frame = 1,        ///< Sequenced; packets follow.
  signal,           ///< Sequenced; a Signal follows.
  acknowledgement,  ///< An Acknowledgement follows.
  probe,            ///< Asks for an acknowledgement.
  management,       ///< A 256-byte CM message follows.
  reset,            ///< The sender has given up on the receiver, or is closing.
};

/// Starts every datagram on the ud lane.
struct DatagramHeader {
  static constexpr std::uint8_t has_address = 1;  ///< The sender's address follows.
  static constexpr std::uint8_t wants_acknowledgement = 2;

  std::uint8_t version = protocol_version;
  DatagramKind kind = DatagramKind::frame;
  std::uint8_t flags = 0;
  std::uint8_t reserved = 0;
  Sequence sequence;
  std::uint64_t cookie = 0;  ///< The receiver's. It stands here in every version.
  std::uint64_t sender = 0;  ///< The sender's endpoint id.
  Sequence expected;
  TransmissionNumber number;
};
static_assert(sizeof(DatagramHeader) == 32);

inline constexpr std::size_t management_size = 256;

struct Datagram {
  DatagramHeader header;
  const std::byte* address;  ///< A well-formed EndpointAddress of the sender, or null.
  ByteView body;             ///< Of the right size for its kind.
};

enum class Verdict : std::uint8_t { valid, malformed, stranger, other_version };

/// Checks everything about a datagram that needs no knowledge of its sender.
Verdict parse_datagram(ByteView bytes, std::uint64_t cookie, Datagram& datagram);

}  // namespace weft::lane
