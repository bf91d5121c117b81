#pragma once

#include <cstdint>

#include "core/base/bytes.hpp"
#include "core/lane/address.hpp"
#include "core/lane/port_table.hpp"
#include "core/lane/reliability.hpp"

namespace weft::lane {

enum class DatagramKind : std::uint8_t {
  frame = 1,        ///< Sequenced; packets follow.
  signal,           ///< Sequenced; a Signal follows.
  acknowledgement,  ///< An Acknowledgement follows.
  probe,            ///< Asks for an acknowledgement.
  management,       ///< A 256-byte CM message follows.
  reset,            ///< The sender has given up on the receiver, or is closing.
  piece,            ///< Sequenced; part of a replayed frame, which the next `frame` completes.
  hint,             ///< A Signal follows, which may be lost.
  path_probe,       ///< A PathProbe follows.
};

/// Starts every datagram on the ud lane.
struct DatagramHeader {
  static constexpr std::uint8_t has_introduction = 1;
  static constexpr std::uint8_t wants_acknowledgement = 2;
  static constexpr std::uint8_t wants_introduction = 4;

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

/// What peers learn of an endpoint in-band, since its address has no room for it.
struct EndpointDetails {
  std::uint64_t xrc_group = 0;      ///< Equal for the endpoints of a port that share XRC domains.
  std::uint32_t process_space = 0;  ///< Equal for those of a node that see each other's processes.
  std::uint32_t features = 0;       ///< None is defined yet. Unknown ones are ignored.
};

/// Follows the header until the receiver stops asking for it.
struct Introduction {
  EndpointAddress address;
  EndpointDetails details;
};
static_assert(sizeof(Introduction) == 80);

inline constexpr std::size_t management_size = 256;

struct Datagram {
  DatagramHeader header;
  const std::byte* introduction;  ///< A well-formed Introduction, or null.
  ByteView body;                  ///< Of the right size for its kind.
};

enum class Verdict : std::uint8_t { valid, malformed, stranger, other_version };

/// Checks everything about a datagram that needs no knowledge of its sender.
Verdict parse_datagram(ByteView bytes, std::uint64_t cookie, Datagram& datagram);

}  // namespace weft::lane
