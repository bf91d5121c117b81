#pragma once

#include <optional>
#include <vector>

#include "core/topo/machine.hpp"

// The rules that choose a port. They touch neither a device nor hwloc.
namespace weft::topo {

using PortIndices = std::vector<std::size_t>;

/// Where a process runs.
struct Placement {
  CpuSet cpus;  ///< Empty if it is not bound.
  std::optional<std::uint64_t> local_rank;
};

/// The usable ports of one subnet that `wanted` (the DEVICE setting) allows; never none. All
/// other ports get their verdict.
Result<PortIndices> candidate_ports(std::vector<PortDescription>& ports, std::string_view wanted);

/// Fills in where each port is, and how near to the process.
void locate_ports(std::vector<PortDescription>& ports, const Machine& machine,
                  const Placement& placement);

/// The best of the candidates, which all get their verdict. Call locate_ports() first.
std::size_t nearest_port(std::vector<PortDescription>& ports, const PortIndices& candidates,
                         const Machine& machine, const Placement& placement);

struct RankedPort {
  std::size_t index;
  unsigned distance;  ///< 0 if it is as near as the first, and not much slower.
};

/// The port `first`, and then the other usable ones of its link layer that `wanted` allows: the
/// nearer first, and among equals those on a card that is not yet in the list.
std::vector<RankedPort> rank_rails(const std::vector<PortDescription>& ports, std::size_t first,
                                   std::string_view wanted, const Machine& machine,
                                   const Placement& placement);

}  // namespace weft::topo
