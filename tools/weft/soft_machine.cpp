// The HCAs of a software node, and their places in its topology.
#include <fmt/core.h>
#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "tools/weft/soft.hpp"

namespace weft::tool::soft_fabric {
namespace {

constexpr std::uint64_t max_adapter_ports = 4;
constexpr std::string_view marker_prefix = "weft-soft-";

struct AdapterDraft {
  Adapter adapter;
  soft::PortSettings port;
  std::uint64_t port_count = 1;
  std::vector<std::uint64_t> down;
};

Result<void> set_rate(soft::PortSettings& port, std::string_view text) {
  std::string valid;
  for (const soft::LinkRate& rate : soft::link_rates) {
    port.gigabits = rate.gigabits;
    if (text == std::to_string(rate.gigabits)) return {};
    valid += fmt::format(" {}", rate.gigabits);
  }
  return invalid("the rates in Gb/s are" + valid);
}

Result<void> set_adapter_key(AdapterDraft& draft, std::string_view key, std::string_view text,
                             std::uint32_t node_count) {
  const auto into = [](auto& field) { return [&field](auto value) { field = std::move(value); }; };
  if (key == "ports") return parse_number(text, 1, max_adapter_ports).map(into(draft.port_count));
  if (key == "down") return parse_numbers(text, '+', 1, max_adapter_ports).map(into(draft.down));
  if (key == "rate") return set_rate(draft.port, text);
  if (key == "ipoib") return set_ipoib(draft.port, text);
  if (key == "subnet") return parse_number(text, 0, 255).map(into(draft.port.subnet));
  if (key == "numa") return parse_number(text, 0, 1023).map(into(draft.adapter.numa_node));
  if (key == "nodes")
    return parse_numbers(text, '+', 0, node_count - 1).map(into(draft.adapter.nodes));
  if (key == "mtu") {
    draft.port.mtu = parse_number(text, 256, 4096).value_or(0);
    if (std::has_single_bit(draft.port.mtu)) return {};
    return invalid("the MTUs are 256, 512, 1024, 2048 and 4096");
  }
  if (key == "link") {
    draft.port.ethernet = text == "roce";
    if (text == "roce" || text == "ib") return {};
    return invalid("the links are ib and roce");
  }
  return invalid("the keys are ports, down, rate, mtu, link, ipoib, subnet, numa and nodes");
}

bool is_device_name(std::string_view name) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  return !name.empty() && name.size() < soft::Device{}.name.size() &&
         std::all_of(name.begin(), name.end(), allowed);
}

using TopologyHandle = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

/// Without its own I/O devices, whose names could be those of the software ones.
Result<TopologyHandle> load_machine(const std::string& machine) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return invalid("cannot start hwloc");
  TopologyHandle topology(raw, hwloc_topology_destroy);
  hwloc_topology_set_type_filter(raw, HWLOC_OBJ_MISC, HWLOC_TYPE_FILTER_KEEP_ALL);
  const auto set_source =
      access(machine.c_str(), F_OK) == 0 ? hwloc_topology_set_xml : hwloc_topology_set_synthetic;
  if ((!machine.empty() && set_source(raw, machine.c_str()) != 0) ||
      hwloc_topology_load(raw) != 0) {
    return invalid(
        fmt::format("--topology {}: give an hwloc XML file, or a description such as "
                    "'package:2 numa:1 core:4 pu:1'",
                    machine));
  }
  return topology;
}

std::string adapter_xml(const Adapter& adapter, std::size_t index) {
  constexpr std::size_t first_object_index = 1U << 30;
  return fmt::format(R"(<object type="Bridge" gp_index="{2}" bridge_type="0-1" depth="0" )"
                     R"(bridge_pci="{1:04x}:[01-01]"><object type="PCIDev" gp_index="{3}" )"
                     R"(pci_busid="{1:04x}:01:00.0" pci_type="0207 [0000:0000] [0000:0000] 00" )"
                     R"(pci_link_speed="15.753846"><object type="OSDev" gp_index="{4}" name="{0}" )"
                     R"(osdev_type="{5}"/></object></object>)",
                     adapter.name, index + 1, first_object_index + 3 * index,
                     first_object_index + 3 * index + 1, first_object_index + 3 * index + 2,
                     static_cast<int>(HWLOC_OBJ_OSDEV_OPENFABRICS));
}

/// hwloc has no call that adds an I/O device, so a marker is added and replaced in the XML.
Result<void> mark_place(hwloc_topology_t topology, const Adapter& adapter, std::size_t index) {
  hwloc_obj_t place = hwloc_get_root_obj(topology);
  if (adapter.numa_node) {
    place = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, *adapter.numa_node);
    if (place == nullptr) {
      return invalid(fmt::format("--hca {}: the NUMA nodes are 0 to {}; see --topology",
                                 adapter.name,
                                 hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) - 1));
    }
    while (hwloc_obj_type_is_memory(place->type) != 0) place = place->parent;
  }
  const std::string marker = fmt::format("{}{}", marker_prefix, index);
  if (hwloc_topology_insert_misc_object(topology, place, marker.c_str()) != nullptr) return {};
  return invalid(fmt::format("hwloc cannot place {}", adapter.name));
}

}  // namespace

Result<void> set_ipoib(soft::PortSettings& port, std::string_view state) {
  constexpr std::array states = {"ipv4", "link-local", "no-address", "down", "absent"};
  const auto* found = std::find(states.begin(), states.end(), state);
  if (found == states.end()) {
    return invalid("the states of IPoIB are ipv4, link-local, no-address, down and absent");
  }
  port.ipoib = static_cast<soft::Ipoib>(found - states.begin());
  return {};
}

Result<Adapter> parse_adapter(std::string_view text, const soft::PortSettings& defaults,
                              std::uint32_t node_count) {
  const std::size_t colon = text.find(':');
  AdapterDraft draft{.adapter = {.name = std::string(text.substr(0, colon))}, .port = defaults};
  if (!is_device_name(draft.adapter.name)) {
    return invalid("a name has 1 to 31 letters, digits and underscores");
  }
  if (colon != std::string_view::npos) {
    for (const std::string_view setting : split_at(text.substr(colon + 1), ',')) {
      const std::vector<std::string_view> sides = split_at(setting, '=');
      if (sides.size() != 2) return invalid(fmt::format("'{}' is not KEY=VALUE", setting));
      const Result<void> set = set_adapter_key(draft, sides[0], sides[1], node_count);
      if (!set) return tl::unexpected(set.error());
    }
  }
  if (!draft.port.ethernet) draft.port.has_ip_address = draft.port.ipoib == soft::Ipoib::ipv4;
  draft.adapter.ports.assign(draft.port_count, draft.port);
  for (const std::uint64_t number : draft.down) {
    if (number > draft.port_count) return invalid(fmt::format("it has no port {}", number));
    draft.adapter.ports[number - 1].starts_down = true;
  }
  return draft.adapter;
}

Result<std::string> place_adapters(const std::string& machine,
                                   const std::vector<Adapter>& adapters) {
  const Result<TopologyHandle> topology = load_machine(machine);
  if (!topology) return tl::unexpected(topology.error());
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    const Result<void> marked = mark_place(topology->get(), adapters[index], index);
    if (!marked) return tl::unexpected(marked.error());
  }
  char* buffer = nullptr;
  int length = 0;
  if (hwloc_topology_export_xmlbuffer(topology->get(), &buffer, &length, 0) != 0) {
    return invalid("hwloc cannot export the topology");
  }
  std::string xml = buffer;
  hwloc_free_xmlbuffer(topology->get(), buffer);
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    const std::size_t marker = xml.find(fmt::format("name=\"{}{}\"", marker_prefix, index));
    const std::size_t start = xml.rfind('<', marker);
    xml.replace(start, xml.find('>', marker) + 1 - start, adapter_xml(adapters[index], index));
  }
  return xml;
}

}  // namespace weft::tool::soft_fabric
