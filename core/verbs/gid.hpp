#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>
#include <optional>

#include "weft/verbs_types.hpp"

namespace weft::verbs {

inline Gid to_gid(const ibv_gid& gid) { return std::bit_cast<Gid>(gid); }
inline ibv_gid to_ibv_gid(const Gid& gid) { return std::bit_cast<ibv_gid>(gid); }

/// The upper half, in host byte order.
std::uint64_t subnet_prefix(const Gid& gid);

/// The address inside ::ffff:a.b.c.d, in host byte order.
std::optional<std::uint32_t> ipv4_address(const Gid& gid);
Gid gid_of_ipv4(std::uint32_t address);

/// How well an entry of a GID table serves as a source address; higher is better.
int gid_preference(const Gid& gid, ibv_gid_type type);
inline constexpr int best_gid_preference = 7;

/// Reads an IPv4 or IPv6 address, or a GID written like one.
std::optional<Gid> parse_gid(std::string_view text);

/// The GIDs that start with the same bits; by default, all.
struct GidRange {
  Gid first;
  unsigned prefix_bits = 0;

  /// Reads what parse_gid does, with an optional "/length".
  static std::optional<GidRange> parse(std::string_view text);
  bool contains(const Gid& gid) const;
};

}  // namespace weft::verbs
