// Ports, their addresses, and which of them reach each other.
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>

#include "plugin/softhca/fabric/sync.hpp"

namespace weft::soft {

inline constexpr std::uint32_t gid_table_length = 16;
inline constexpr std::uint32_t pkey_table_length = 8;
inline constexpr std::uint16_t no_port = 0xFFFF;
inline constexpr std::uint32_t multicast_queue_pair = 0xFFFFFF;

/// The state of an InfiniBand port's IPoIB interface.
enum class Ipoib : std::uint8_t { ipv4, link_local, no_address, down, absent };

struct PortSettings {
  bool ethernet = false;
  bool starts_down = false;
  bool has_ip_address = true;  ///< Of IPv4.
  Ipoib ipoib = Ipoib::ipv4;
  bool gid_holes = false;
  bool default_pkey = true;
  std::uint8_t subnet = 0;
  std::uint16_t gigabits = 100;
  std::uint32_t mtu = 4096;
};

struct GidEntry {
  ibv_gid gid;
  ibv_gid_type type;
};

struct Port : PortSettings {
  std::uint16_t index;  ///< In the fabric.
  std::uint16_t device;
  std::uint16_t node;
  std::uint8_t number;   ///< On its device, from 1.
  std::uint8_t ordinal;  ///< On its node, from 0.
  std::atomic<bool> active;
  std::atomic<std::uint8_t> lid_changes, gid_changes, pkey_changes;
  std::atomic<std::uint32_t> registration;  ///< Grows whenever the port loses its memberships.
  std::atomic<Nanoseconds> ipoib_back_at;
  std::atomic<Nanoseconds> sends_until, receives_until;  ///< On a timed fabric.

  std::uint16_t lid() const;
  std::uint64_t guid() const;
  in_addr ip_address() const;
  /// These three are the IPoIB interface's.
  bool has_link_local_address() const { return !ethernet && ipoib <= Ipoib::link_local; }
  ibv_gid link_local_address() const;
  std::uint32_t interface_index() const { return 0x1000 + index; }
  /// Nothing for a hole in the table.
  std::optional<GidEntry> gid(std::uint32_t table_index) const;
  std::uint16_t pkey(std::uint32_t table_index) const;
  /// The entries that the kernel's connection manager would use.
  std::uint32_t preferred_gid_index() const;
  std::uint32_t preferred_pkey_index() const;
};

/// An address vector, resolved.
struct Path {
  ibv_ah_attr attributes;
  GidEntry source_gid;
  std::uint16_t source;
  std::uint16_t source_lid;   ///< When the path was made.
  std::uint16_t destination;  ///< `no_port` for a group, or if no port has the address.
  bool multicast;
  bool leaves_node;  ///< Whether its packets get past the node's router, if there is one.

  bool roce_v2() const { return source_gid.type == IBV_GID_TYPE_ROCE_V2; }
};

struct LinkRate {
  std::uint16_t gigabits;
  std::uint8_t speed;  ///< The `active_speed` of a 4X link.
  ibv_rate static_rate;
};
inline constexpr LinkRate link_rates[] = {
    {10, 1, IBV_RATE_10_GBPS},    {20, 2, IBV_RATE_20_GBPS},    {40, 4, IBV_RATE_40_GBPS},
    {56, 16, IBV_RATE_56_GBPS},   {100, 32, IBV_RATE_100_GBPS}, {200, 64, IBV_RATE_200_GBPS},
    {400, 128, IBV_RATE_400_GBPS}};

inline bool same_gid(const ibv_gid& a, const ibv_gid& b) {
  return std::memcmp(&a, &b, sizeof a) == 0;
}
ibv_gid ipv4_gid(in_addr address);
bool is_ipv4_gid(const ibv_gid& gid);
bool is_multicast_gid(const ibv_gid& gid);
std::uint16_t multicast_lid(const ibv_gid& group);

/// Whether two pkeys name one partition, of which at least one is a full member.
inline bool pkeys_match(std::uint16_t a, std::uint16_t b) {
  return ((a ^ b) & 0x7FFF) == 0 && (a & 0x7FFF) != 0 && ((a | b) & 0x8000) != 0;
}

/// The port that a unicast address vector used on `source` leads to, or `no_port`.
std::uint16_t find_destination(const Port& source, const ibv_ah_attr& attributes);

/// Null if packets on `path` reach `destination` now, or else why they do not.
const char* obstacle(const Path& path, const Port& destination);

}  // namespace weft::soft
