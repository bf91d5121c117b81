#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/rails.hpp"

namespace weft::topo {

/// The most ports that an endpoint uses or keeps on standby.
inline constexpr std::size_t max_ports = 8;

struct RailFacts {
  bool works = false;
  bool listens = false;  ///< Already, or because a peer needs it.
  unsigned distance = 0;
  std::uint64_t subnet = 0;
};

/// What each of an endpoint's rails should do now, given them best first.
///
/// The first that works is active, and so are the next that are no farther, up to `max_rails`. A
/// peer whose own port fails may be left with another subnet only, and could not call on a standby
/// port there. So if the active rails share one subnet, the best rail of another one listens.
std::vector<RailRole> plan_rails(std::span<const RailFacts> rails, unsigned max_rails);

}  // namespace weft::topo
