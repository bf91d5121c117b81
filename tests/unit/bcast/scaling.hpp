#pragma once

#include <cstddef>

// What one broadcast costs its root as the group grows. docs/broadcast.md states the assumptions.
namespace weft::bcast::simulation {

inline constexpr std::size_t scaling_message_size = 64;

/// Per broadcast, with forming and leaving the group included.
struct RootCost {
  double packets_sent = 0;
  double bytes_sent = 0;
  double packets_received = 0;  ///< Over the reliable lanes.
};

/// Simulated. Throws unless every member got the right bytes.
RootCost multicast_cost(std::size_t nodes, double loss, std::size_t broadcasts);

/// Calculated: one copy for each level of the tree, with no header and no loss.
RootCost binomial_cost(std::size_t nodes);

}  // namespace weft::bcast::simulation
