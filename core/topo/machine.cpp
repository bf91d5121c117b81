#include "core/topo/machine.hpp"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "core/base/error.hpp"
#include "core/topo/host_ports.hpp"
#include "core/topo/topology_file.hpp"
#include "core/verbs/gid.hpp"
#include "core/verbs/handle.hpp"

namespace weft::topo {
namespace {

using Topology = verbs::Handle<hwloc_topology, hwloc_topology_destroy>;

CpuSet cpus_in(hwloc_const_bitmap_t bitmap) {
  CpuSet cpus;
  const int last = bitmap != nullptr ? hwloc_bitmap_last(bitmap) : -1;
  for (int cpu = 0; cpu <= last; ++cpu) {
    if (hwloc_bitmap_isset(bitmap, cpu) != 0) cpus.insert(cpus.end(), cpu);
  }
  return cpus;
}

// The topology is our own, so the host MPI's is not disturbed even where we share its library.
Result<Topology> load_topology(const std::string& file) {
  if (hwloc_get_api_version() >> 16 != HWLOC_API_VERSION >> 16) {
    return fail(Status::unsupported, "the program has loaded hwloc {}.x, and Weft needs {}.x",
                hwloc_get_api_version() >> 16, HWLOC_API_VERSION >> 16);
  }
  hwloc_topology_t created = nullptr;
  if (hwloc_topology_init(&created) != 0) return fail_errno(errno, "cannot start hwloc");
  Topology topology(created);
  // A batch system may hide the very CPUs that a port is attached to.
  hwloc_topology_set_flags(created, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // The x86 component would migrate this thread over every CPU.
  hwloc_topology_set_components(created, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_cache_types_filter(created, HWLOC_TYPE_FILTER_KEEP_NONE);
  // Scanning the buses is most of discovery's cost, and sysfs knows where an HCA is.
  if (!file.empty() || std::getenv("HWLOC_XMLFILE") != nullptr) {
    hwloc_topology_set_io_types_filter(created, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  if (file.empty()) {
    if (hwloc_topology_load(created) == 0) return topology;
    return fail_errno(errno, "hwloc cannot load this host's topology");
  }
  const Result<std::string> text = read_topology_file(file);
  if (!text) return fail(text);
  // hwloc unpacks a compressed export only if it opens the file itself.
  const int refused = file.ends_with(".gz")
                          ? hwloc_topology_set_xml(created, file.c_str())
                          : hwloc_topology_set_xmlbuffer(created, text->c_str(),
                                                         static_cast<int>(text->size() + 1));
  if (refused == 0 && hwloc_topology_load(created) == 0) return topology;
  return Failure(topology_refusal(file, *text));
}

Domains domains_of(hwloc_topology_t topology, hwloc_obj_type_t type) {
  Domains domains;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr) {
    CpuSet cpus = cpus_in(object->complete_cpuset);
    const unsigned number = type == HWLOC_OBJ_NUMANODE ? object->os_index : object->logical_index;
    if (!cpus.empty()) domains[number] = std::move(cpus);
  }
  return domains;
}

/// Expansion and GPU memory is "local" to CPUs that have a nearer node of their own.
Domains without_outer_nodes(const Domains& nodes) {
  Domains inner = nodes;
  for (const auto& node : nodes) {
    std::erase_if(inner, [&](const auto& other) {
      return other.second.size() > node.second.size() &&
             other.second.contains(*node.second.begin());
    });
  }
  return inner;
}

void read_distances(hwloc_topology_t topology, Machine& machine) {
  unsigned count = 1;
  hwloc_distances_s* matrix = nullptr;
  const int status = hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix,
                                                 HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  if (status != 0 || count == 0) return;
  for (unsigned from = 0; from < matrix->nbobjs; ++from) {
    for (unsigned to = 0; to < matrix->nbobjs; ++to) {
      machine.distances[{matrix->objs[from]->os_index, matrix->objs[to]->os_index}] =
          matrix->values[from * matrix->nbobjs + to];
    }
  }
  hwloc_distances_release(topology, matrix);
}

const char* port_info(hwloc_obj_t device, unsigned port, std::string_view what) {
  return hwloc_obj_get_info_by_name(device, fmt::format("Port{}{}", port, what).c_str());
}

/// An export names no link layer, but only InfiniBand gives an active port a LID.
PortDescription recorded_port(hwloc_obj_t device, std::uint8_t number) {
  verbs::PortStatus status{.device = device->name, .number = number};
  status.state = static_cast<ibv_port_state>(
      std::clamp<long>(std::strtol(port_info(device, number, "State"), nullptr, 10), IBV_PORT_NOP,
                       IBV_PORT_ACTIVE_DEFER));
  if (const char* lid = port_info(device, number, "LID")) {
    status.lid = static_cast<std::uint16_t>(std::strtoul(lid, nullptr, 0));
    if (status.lid == 0) status.link_layer = verbs::LinkLayer::ethernet;
  }
  for (unsigned index = 0; index < 16 && !verbs::ipv4_address(status.gid); ++index) {
    const char* text = port_info(device, number, fmt::format("GID{}", index));
    const auto gid = text != nullptr ? verbs::parse_gid(text) : std::nullopt;
    if (gid && (status.gid == verbs::Gid{} || verbs::ipv4_address(*gid))) status.gid = *gid;
  }
  status.subnet = verbs::subnet_prefix(status.gid);
  PortDescription port = describe_port(status);
  port.mtu = 0;
  return port;
}

void read_devices(hwloc_topology_t topology, Machine& machine) {
  hwloc_obj_t device = nullptr;
  while ((device = hwloc_get_next_osdev(topology, device)) != nullptr) {
    if (device->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || device->name == nullptr)
      continue;
    DevicePlace& place = machine.devices[device->name];
    place.cpus = cpus_in(hwloc_get_non_io_ancestor_obj(topology, device)->complete_cpuset);
    if (device->parent->type == HWLOC_OBJ_PCI_DEVICE) {
      const auto& pci = device->parent->attr->pcidev;
      place.pci = {pci.domain, pci.bus, pci.dev, pci.func};
    }
    for (std::uint8_t port = 1; port != 0 && port_info(device, port, "State") != nullptr; ++port) {
      machine.recorded_ports.push_back(recorded_port(device, port));
    }
  }
}

Result<Machine> load_machine(const std::string& file) {
  const auto loaded = load_topology(file);
  if (!loaded) return fail(loaded);
  hwloc_topology_t topology = loaded->get();
  Machine machine{.cpus = cpus_in(hwloc_get_root_obj(topology)->cpuset),
                  .numa_nodes = without_outer_nodes(domains_of(topology, HWLOC_OBJ_NUMANODE)),
                  .packages = domains_of(topology, HWLOC_OBJ_PACKAGE),
                  .cores = domains_of(topology, HWLOC_OBJ_CORE)};
  read_distances(topology, machine);
  read_devices(topology, machine);
  return machine;
}

CpuSet cpus_near_device(const std::string& name) {
  std::string mask;
  std::ifstream(fmt::format("/sys/class/infiniband/{}/device/local_cpulist", name)) >> mask;
  const verbs::Handle<hwloc_bitmap_s, hwloc_bitmap_free> bitmap(hwloc_bitmap_alloc());
  if (!bitmap || hwloc_bitmap_list_sscanf(bitmap.get(), mask.c_str()) != 0) return {};
  return cpus_in(bitmap.get());
}

Result<Machine> load_host_machine() {
  Result<Machine> machine = load_machine("");
  if (!machine) return machine;
  for (const std::string& name : verbs::Device::names()) {
    if (!machine->devices.contains(name)) machine->devices[name].cpus = cpus_near_device(name);
  }
  return machine;
}

}  // namespace

std::vector<unsigned> domains_with(const Domains& domains, const CpuSet& cpus) {
  std::vector<unsigned> numbers;
  for (const auto& domain : domains) {
    if (std::any_of(domain.second.begin(), domain.second.end(),
                    [&](unsigned cpu) { return cpus.contains(cpu); })) {
      numbers.push_back(domain.first);
    }
  }
  return numbers;
}

const Result<Machine>& host_machine() {
  static const auto* const machine = new Result<Machine>(load_host_machine());
  return *machine;
}

Result<Machine> machine_from_file(const std::string& path) { return load_machine(path); }

// Asked of the kernel: hwloc reports no binding for a topology that came from a file.
CpuSet process_binding() {
  std::array<cpu_set_t, 16> mask{};
  CpuSet cpus;
  if (::sched_getaffinity(::getpid(), sizeof mask, mask.data()) != 0) return cpus;
  for (unsigned cpu = 0; cpu < mask.size() * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpus.end(), cpu);
  }
  return cpus;
}

}  // namespace weft::topo
