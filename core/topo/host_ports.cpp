#include "core/topo/host_ports.hpp"

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft {

std::string to_string(const PciAddress& address) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus, address.device,
                     address.function);
}

}  // namespace weft

namespace weft::topo {
namespace {

std::string port_state_name(ibv_port_state state) {
  if (state == IBV_PORT_ACTIVE) return "active";
  if (state == IBV_PORT_INIT) return "init";
  return state == IBV_PORT_ARMED ? "armed" : "down";
}

std::optional<PciAddress> pci_address_of(const verbs::Device& device) {
  const std::string link = fmt::format("{}/device", device.context()->device->ibdev_path);
  std::array<char, PATH_MAX> path{};
  if (::realpath(link.c_str(), path.data()) == nullptr) return std::nullopt;
  PciAddress address;
  const int fields = std::sscanf(std::strrchr(path.data(), '/'), "/%x:%hhx:%hhx.%hhx",
                                 &address.domain, &address.bus, &address.device, &address.function);
  return fields == 4 ? std::optional(address) : std::nullopt;
}

void add_device_facts(PortDescription& port, const verbs::Device& device) {
  port.supports_xrc = device.supports_xrc();
  port.vendor_id = device.attributes().vendor_id;
  port.part_id = device.attributes().vendor_part_id;
  port.firmware = device.attributes().fw_ver;
  port.pci = pci_address_of(device);
}

}  // namespace

PortDescription describe_port(const verbs::PortStatus& status) {
  PortDescription port{.name = status.name(),
                       .device = status.device,
                       .number = status.number,
                       .state = port_state_name(status.state),
                       .problem = status.problem,
                       .is_ethernet = status.link_layer == verbs::LinkLayer::ethernet,
                       .gigabits_per_second = status.gigabits_per_second,
                       .mtu = verbs::mtu_bytes(status.mtu),
                       .lid = status.lid,
                       .gid = status.gid,
                       .subnet = status.subnet};
  if (!status.active() && port.problem.empty()) {
    port.problem = fmt::format("{} is not active ({}); {}", port.name, port.state,
                               port.state == "down" ? "check its cable and its switch port"
                                                    : "check that a subnet manager is running");
  }
  return port;
}

std::vector<PortDescription> host_ports(const Settings& settings) {
  // Held, so that each device is opened only once.
  std::vector<std::shared_ptr<verbs::Device>> devices;
  for (const std::string& name : verbs::Device::names()) {
    if (auto device = verbs::Device::open(name)) devices.push_back(std::move(*device));
  }
  const verbs::PathOptions options = verbs::PathOptions::from(settings);
  std::vector<PortDescription> ports;
  for (const verbs::PortStatus& status : verbs::list_ports(options)) {
    PortDescription& port = ports.emplace_back(describe_port(status));
    for (const auto& device : devices) {
      if (device->name() == port.device) add_device_facts(port, *device);
    }
    if (!port.problem.empty()) continue;
    const auto opened = verbs::Port::open(port.device, port.number, options);
    if (!opened) port.problem = opened.error().message;
  }
  return ports;
}

}  // namespace weft::topo
