#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "weft/address.hpp"
#include "weft/error.hpp"
#include "weft/settings.hpp"

namespace weft::lane {

/// Covers addresses, datagrams, shared memory and packets. Both sides must have the same.
inline constexpr std::uint8_t protocol_version = 6;

/// What the 64 bytes of an Address hold.
struct EndpointAddress {
  static constexpr std::uint8_t expected_magic = 'W';
  static constexpr std::uint8_t over_ethernet = 0x80;
  static constexpr std::uint8_t second_on_other_subnet = 0x40;

  std::uint8_t magic = expected_magic;
  std::uint8_t version = protocol_version;
  std::uint8_t flags = 0;     ///< One bit for each Lane that is offered, and those above.
  std::uint8_t mtu_log2 = 0;  ///< The least of its ports; 0 if it has none.
  std::uint16_t lid = 0;
  std::uint16_t pkey = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t process = 0;  ///< Its process id.
  std::array<std::uint8_t, 16> gid{};
  std::uint64_t cookie = 0;
  std::uint64_t node = 0;
  std::uint64_t endpoint = 0;
  /// A second way in, for when the first port fails before a peer has made contact.
  std::uint32_t second_queue_pair = 0;  ///< 0 if there is none.
  std::uint32_t second_port = 0;        ///< Its LID, or on RoCE its IPv4 address.

  static constexpr std::uint8_t bit(Lane lane) { return 1U << static_cast<unsigned>(lane); }
  bool offers(Lane lane) const { return (flags & bit(lane)) != 0; }
  bool has_port() const { return mtu_log2 != 0; }
  bool is_roce() const { return (flags & over_ethernet) != 0; }
  std::uint32_t mtu() const { return 1U << mtu_log2; }

  /// Whether every field is in range, so that the rest of the core may rely on them.
  bool well_formed() const;
};
static_assert(sizeof(EndpointAddress) == sizeof(Address));

Result<EndpointAddress> decode(const Address& address);
Address encode(const EndpointAddress& address);
std::string describe(const EndpointAddress& address);

}  // namespace weft::lane
