#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/error.hpp"
#include "weft/verbs_types.hpp"

namespace weft::cm {

/// Where an id listens or connects, or a multicast group. The default is any host and any port.
struct WEFT_API Address {
  /// An IPv6 address, an IPv4 address as ::ffff:a.b.c.d, or for the in-band engine a port's GID.
  verbs::Gid host = {};
  std::uint16_t port = 0;

  // In-band only: the listener's channel. A request without the cookie is dropped.
  std::uint16_t lid = 0;
  verbs::QpNumber qp_number = {};
  std::uint64_t cookie = 0;

  /// Reads "192.0.2.1", "node7:7174", "2001:db8::1", "[2001:db8::1]:7174", or the in-band form
  /// "weft:GID/LID/QPN/COOKIE/PORT". Looking up a host name may block.
  static Result<Address> parse(std::string_view text, std::uint16_t default_port = 0);

  bool is_in_band() const { return cookie != 0; }
  bool is_any_host() const;
  bool is_multicast() const;

  friend auto operator<=>(const Address&, const Address&) = default;
};

/// The text that Address::parse reads back.
WEFT_API std::string to_string(const Address& address);

}  // namespace weft::cm
