#pragma once

#include <cstdint>

#include "core/base/bytes.hpp"
#include "weft/datagram.hpp"

namespace weft::bcast {

/// What a DatagramEndpoint puts before each payload.
struct [[gnu::packed]] DatagramHeader {
  static constexpr std::uint8_t expected_magic = 'D';
  static constexpr std::uint8_t current_version = 1;

  std::uint8_t magic = expected_magic;
  std::uint8_t version = current_version;
  std::uint8_t has_data = 0;
  std::uint8_t multicast = 0;
  std::uint64_t cookie = 0;  ///< The receiver's, or for multicast the group's IPv4 address.
  std::uint64_t data = 0;
};
static_assert(sizeof(DatagramHeader) == datagram_header_size);

enum class HeaderCheck : std::uint8_t { valid, malformed, other_version };

/// Moves the header off the front of `bytes`.
inline HeaderCheck take_header(ByteView& bytes, DatagramHeader& header) {
  if (!take(bytes, header) || header.magic != DatagramHeader::expected_magic) {
    return HeaderCheck::malformed;
  }
  if (header.version != DatagramHeader::current_version) return HeaderCheck::other_version;
  return header.has_data <= 1 && header.multicast <= 1 ? HeaderCheck::valid
                                                       : HeaderCheck::malformed;
}

}  // namespace weft::bcast
