#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/ports.hpp"

namespace weft::topo {

/// CPUs as the operating system numbers them.
using CpuSet = std::set<unsigned>;
/// NUMA nodes, packages or cores, by number.
using Domains = std::map<unsigned, CpuSet>;

struct DevicePlace {
  CpuSet cpus;
  std::optional<PciAddress> pci;
};

/// What the choice of a port needs from an hwloc topology, which is freed once this is copied.
struct Machine {
  CpuSet cpus;  ///< Those in service. Domains also hold the CPUs that are offline or reserved.
  Domains numa_nodes;
  Domains packages;
  Domains cores;
  std::map<std::pair<unsigned, unsigned>, std::uint64_t> distances;  ///< Between NUMA nodes.
  std::map<std::string, DevicePlace> devices;
  std::vector<PortDescription> recorded_ports;  ///< As they were when the topology was exported.
};

/// The numbers of the domains that have any of `cpus`.
std::vector<unsigned> domains_with(const Domains& domains, const CpuSet& cpus);

/// This host, loaded on the first call. hwloc's own HWLOC_XMLFILE stands in for discovery.
const Result<Machine>& host_machine();

Result<Machine> machine_from_file(const std::string& path);

/// The CPUs that the main thread may run on.
CpuSet process_binding();

}  // namespace weft::topo
