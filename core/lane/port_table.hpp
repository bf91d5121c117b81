#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/topo/rail_plan.hpp"
#include "weft/rails.hpp"
#include "weft/verbs_types.hpp"

namespace weft::lane {

using topo::max_ports;

/// One of an endpoint's ports, as its peers know it.
struct PortEntry {
  verbs::Gid gid;
  std::uint64_t subnet = 0;
  std::uint32_t queue_pair = 0;  ///< Of the ud lane; 0 if it has none.
  std::uint16_t lid = 0;
  std::uint16_t gigabits = 0;
  RailRole role = RailRole::down;
  std::array<std::uint8_t, 7> reserved{};

  bool listens() const { return role >= RailRole::listening; }
  bool operator==(const PortEntry&) const = default;
};
static_assert(sizeof(PortEntry) == 40);

/// An endpoint's ports, best first. Each keeps its index for good.
struct PortTable {
  std::uint32_t version = 0;  ///< Grows with each change. At 0, the endpoint's address is true.
  std::uint32_t count = 0;
  std::array<PortEntry, max_ports> entries{};

  std::span<const PortEntry> ports() const { return {entries.data(), count}; }
};

/// Tests one path, or answers such a test along the same path. Either gives its sender's ports.
struct PathProbe {
  std::uint32_t round = 0;  ///< The prober's, which the answer repeats.
  std::uint16_t is_answer = 0;
  std::uint16_t from = 0;  ///< The index of the port that it left by.
  PortTable table;

  bool well_formed() const {
    return table.count <= max_ports && from < table.count &&
           std::ranges::all_of(table.ports(), [](const PortEntry& port) {
             return port.role <= RailRole::active && port.queue_pair < 1U << 24;
           });
  }
};
static_assert(sizeof(PathProbe) == 336);

}  // namespace weft::lane
