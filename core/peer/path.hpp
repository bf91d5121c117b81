#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/lane/port_table.hpp"

// The choice among the pairs of ports that two endpoints have. Nothing here touches a device.
namespace weft::peer {

using Ports = std::span<const lane::PortEntry>;

/// One of this endpoint's ports and one of a peer's, by their indexes.
struct Path {
  std::uint8_t local = 0;
  std::uint8_t remote = 0;

  bool shares_a_port_with(Path other) const {
    return local == other.local || remote == other.remote;
  }
  bool operator==(const Path&) const = default;
};

class PathSet {
 public:
  bool empty() const { return bits_ == 0; }
  bool contains(Path path) const { return (bits_ & bit(path)) != 0; }
  bool includes(PathSet other) const { return (other.bits_ & ~bits_) == 0; }
  void add(Path path) { bits_ |= bit(path); }
  PathSet operator&(PathSet other) const { return from_bits(bits_ & other.bits_); }
  PathSet operator-(PathSet other) const { return from_bits(bits_ & ~other.bits_); }
  bool operator==(const PathSet&) const = default;

  /// Both sides list their ports best first, so paths are in the order of their indexes' sum.
  std::vector<Path> best_first() const;

 private:
  static std::uint64_t bit(Path path) {
    return std::uint64_t{1} << (path.local * lane::max_ports + path.remote);
  }
  static PathSet from_bits(std::uint64_t bits) {
    PathSet set;
    set.bits_ = bits;
    return set;
  }

  std::uint64_t bits_ = 0;
};

/// The paths that may work. Only a probe can tell: two fabrics may have the same subnet prefix.
struct Candidates {
  PathSet likely;    ///< Both ports listen, as far as is known.
  PathSet possible;  ///< Those, and the paths to ports whose state may have changed unheard.
};

/// Two ports are paired if they share a subnet, or if neither's subnet is one of the other side's,
/// in which case a router may join them.
Candidates paths_between(Ports own, Ports theirs);

/// The working paths that large transfers use beside `main`, with no port twice. The two sides
/// find the same ones if `is_lower` is true for one of them.
std::vector<Path> plan_stripes(Path main, PathSet working, Ports own, Ports theirs, bool is_lower);

/// Divides `size` bytes in proportion to the rates, at page boundaries. Gives each part's end.
/// A part that would be too small to pay is left empty.
std::vector<std::uint64_t> divide(std::uint64_t size, std::span<const unsigned> rates);

}  // namespace weft::peer
