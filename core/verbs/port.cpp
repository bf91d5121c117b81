#include "core/verbs/port.hpp"

#include <endian.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstdio>

#include "weft/settings.hpp"

namespace weft::verbs {
namespace {

constexpr std::uint16_t full_member = 0x8000;

struct TableGid {
  Gid gid;
  std::uint8_t index = 0;
};

struct TablePkey {
  std::uint16_t pkey = 0;
  std::uint16_t index = 0;
};

/// A port while its tables are read.
struct QueriedPort {
  const Device& device;
  std::uint8_t number;
  ibv_port_attr attributes = {};

  bool is_ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  LinkLayer link_layer() const {
    return is_ethernet() ? LinkLayer::ethernet : LinkLayer::infiniband;
  }
  std::string name() const { return fmt::format("{}:{}", device.name(), number); }
};

Result<QueriedPort> query_port(const Device& device, std::uint8_t number) {
  const int count = device.attributes().phys_port_cnt;
  if (number < 1 || number > count) {
    return fail(Status::not_found, "{} has no port {}; its ports are 1 to {}", device.name(),
                number, count);
  }
  QueriedPort port{device, number};
  if (const int error = ibv_query_port(device.context(), number, &port.attributes)) {
    return device.failure(error, fmt::format("query port {}", number));
  }
  return port;
}

Result<TableGid> choose_gid(const QueriedPort& port, const std::string& wanted) {
  const auto range = wanted.empty() ? GidRange{} : GidRange::parse(wanted);
  if (!range) {
    return fail(Status::invalid_argument,
                "FI_WEFT_GID={} is not a GID, an IP address or a subnet such as 192.0.2.0/24",
                wanted);
  }
  // An address handle has eight bits for the index.
  const std::uint32_t length = std::min(port.attributes.gid_tbl_len, 256);
  std::optional<TableGid> best;
  int best_preference = -1;
  std::string valid;
  for (std::uint32_t index = 0; index < length && best_preference < best_gid_preference; ++index) {
    ibv_gid_entry entry;
    if (ibv_query_gid_ex(port.device.context(), port.number, index, &entry, 0) != 0) continue;
    const TableGid found{to_gid(entry.gid), static_cast<std::uint8_t>(index)};
    if (found.gid == Gid{}) continue;
    valid += (valid.empty() ? "" : ", ") + to_string(found.gid);
    if (!range->contains(found.gid)) continue;
    if (!port.is_ethernet()) return found;
    const int preference = gid_preference(found.gid, static_cast<ibv_gid_type>(entry.gid_type));
    if (preference > best_preference) best = found;
    best_preference = std::max(preference, best_preference);
  }
  if (best) return *best;
  if (valid.empty()) {
    return fail(Status::not_found, "{} has no GID; give its network interface an IP address",
                port.name());
  }
  return fail(Status::not_found, "no GID of {} matches {}; it has {}. Correct or unset FI_WEFT_GID",
              port.name(), wanted, valid);
}

Result<TablePkey> choose_pkey(const QueriedPort& port, std::optional<std::uint16_t> wanted) {
  std::optional<TablePkey> limited;
  std::string valid;
  for (std::uint16_t index = 0; index < port.attributes.pkey_tbl_len; ++index) {
    __be16 entry = 0;
    if (ibv_query_pkey(port.device.context(), port.number, index, &entry) != 0) continue;
    const TablePkey found{be16toh(entry), index};
    if ((found.pkey | full_member) == full_member) continue;
    valid += fmt::format("{}{:#06x}", valid.empty() ? "" : ", ", found.pkey);
    if (wanted && (found.pkey | full_member) != (*wanted | full_member)) continue;
    if ((found.pkey & full_member) != 0) return found;
    if (!limited) limited = found;
  }
  // Two limited members cannot talk, so only an explicit choice may be one.
  if (wanted && limited) return *limited;
  return fail(
      Status::not_found,
      "{} is no {}; its pkeys are: {}. Set FI_WEFT_PKEY, or mend the subnet manager's "
      "partitions",
      port.name(),
      wanted ? fmt::format("member of partition {:#06x}", *wanted) : "full member of any partition",
      valid.empty() ? "none" : valid);
}

/// The class that the administrator gave the port's RoCE traffic, where the driver shows one.
std::uint8_t default_traffic_class(const QueriedPort& port) {
  if (!port.is_ethernet()) return 0;
  const std::string paths[] = {
      fmt::format("{}/tc/{}/traffic_class", port.device.context()->device->ibdev_path, port.number),
      fmt::format("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_tos", port.device.name(),
                  port.number)};
  for (const std::string& path : paths) {
    const Handle<std::FILE, ::fclose> file(std::fopen(path.c_str(), "re"));
    char line[64];
    if (!file || std::fgets(line, sizeof line, file.get()) == nullptr) continue;
    constexpr std::string_view label = "Global tclass=";
    const char* digits = std::string_view(line).starts_with(label) ? line + label.size() : line;
    const long value = std::strtol(digits, nullptr, 10);
    if (value > 0 && value < 256) return static_cast<std::uint8_t>(value);
  }
  return 0;
}

double link_rate(const ibv_port_attr& attributes) {
  // Both fields have one bit set; these tables are indexed by its position.
  constexpr double lanes[] = {1, 4, 8, 12, 2};
  constexpr double gigabits_per_lane[] = {2.5, 5, 10, 10, 14, 25, 50, 100};
  const unsigned width = std::countr_zero(attributes.active_width);
  const unsigned speed = std::countr_zero(attributes.active_speed);
  if (width >= std::size(lanes) || speed >= std::size(gigabits_per_lane)) return 0;
  return lanes[width] * gigabits_per_lane[speed];
}

std::uint64_t subnet_of(const Gid& gid) {
  const auto address = ipv4_address(gid);
  ifaddrs* first = nullptr;
  if (!address || ::getifaddrs(&first) != 0) return subnet_prefix(gid);
  const Handle<ifaddrs, ::freeifaddrs> interfaces(first);
  const auto number = [](const sockaddr* socket_address) {
    return be32toh(reinterpret_cast<const sockaddr_in*>(socket_address)->sin_addr.s_addr);
  };
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if (number(entry->ifa_addr) == *address) return *address & number(entry->ifa_netmask);
  }
  return subnet_prefix(gid);
}

PortStatus port_status(const Device& device, std::uint8_t number, const PathOptions& options) {
  PortStatus status{.device = device.name(), .number = number};
  const auto port = query_port(device, number);
  if (!port) {
    status.problem = port.error().message;
    return status;
  }
  status.state = port->attributes.state;
  status.link_layer = port->link_layer();
  status.gigabits_per_second = link_rate(port->attributes);
  status.mtu = port->attributes.active_mtu;
  status.lid = port->attributes.lid;
  if (const auto chosen = choose_gid(*port, options.gid)) {
    status.gid = chosen->gid;
    status.subnet = subnet_of(chosen->gid);
  } else {
    status.problem = chosen.error().message;
  }
  return status;
}

}  // namespace

PathOptions PathOptions::from(const Settings& settings) {
  return {.gid = settings.gid,
          .pkey = settings.pkey,
          .service_level = static_cast<std::uint8_t>(settings.service_level),
          .traffic_class = settings.traffic_class};
}

PathOptions PathOptions::from_settings() {
  // Invalid settings stop start-up elsewhere, with their own message.
  return process_settings().map(from).value_or(PathOptions{});
}

std::vector<PortStatus> list_ports(const PathOptions& options) {
  std::vector<PortStatus> ports;
  for (const std::string& name : Device::names()) {
    const auto device = Device::open(name);
    if (!device) {
      ports.push_back({.device = name, .number = 1, .problem = device.error().message});
      continue;
    }
    for (int number = 1; number <= (*device)->attributes().phys_port_cnt; ++number) {
      ports.push_back(port_status(**device, static_cast<std::uint8_t>(number), options));
    }
  }
  return ports;
}

Result<Port> Port::open(std::string_view device_name, std::uint8_t number,
                        const PathOptions& options) {
  const auto device = Device::open(device_name);
  if (!device) return fail(device);
  const auto port = query_port(**device, number);
  if (!port) return fail(port);
  const ibv_port_attr& attributes = port->attributes;
  if (attributes.state != IBV_PORT_ACTIVE) {
    return fail(Status::unreachable, "{} is not active ({}); check its cable and {}", port->name(),
                ibv_port_state_str(attributes.state),
                port->is_ethernet() ? "network interface" : "the subnet manager");
  }
  const auto gid = choose_gid(*port, options.gid);
  if (!gid) return fail(gid);
  const auto pkey = choose_pkey(*port, options.pkey);
  if (!pkey) return fail(pkey);
  return Port{.device = *device,
              .number = number,
              .link_layer = port->link_layer(),
              .lid = attributes.lid,
              .gid = gid->gid,
              .gid_index = gid->index,
              .pkey = pkey->pkey,
              .pkey_index = pkey->index,
              .mtu = attributes.active_mtu,
              .max_message_size = attributes.max_msg_sz,
              .service_level = options.service_level,
              .traffic_class =
                  options.traffic_class ? *options.traffic_class : default_traffic_class(*port),
              .needs_grh = port->is_ethernet() || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
              .gigabits_per_second = link_rate(attributes)};
}

std::string Port::address_change() const {
  const auto port = query_port(*device, number);
  if (!port || port->attributes.state != IBV_PORT_ACTIVE) return {};
  if (port->attributes.lid != lid) {
    return fmt::format(
        "the subnet manager has changed its LID from {} to {}. Only peers in contact can follow; "
        "have the subnet manager keep LIDs (OpenSM: keep guid2lid, and do not reassign)",
        lid, port->attributes.lid);
  }
  __be16 entry = 0;
  if (ibv_query_pkey(device->context(), number, pkey_index, &entry) == 0 &&
      be16toh(entry) != pkey && be16toh(entry) != (pkey | full_member)) {
    return fmt::format(
        "the subnet manager has changed its pkey at index {} from {:#06x} to {:#06x}. Mend the "
        "partitions",
        pkey_index, pkey, be16toh(entry));
  }
  ibv_gid present = {};
  if (needs_grh && ibv_query_gid(device->context(), number, gid_index, &present) == 0 &&
      to_gid(present) != gid) {
    return fmt::format(
        "its GID at index {} has changed from {} to {}. Only peers in contact can follow; keep "
        "the port's address fixed",
        gid_index, to_string(gid), to_string(to_gid(present)));
  }
  return {};
}

Result<bool> Port::is_active() const {
  const auto port = query_port(*device, number);
  if (!port) return fail(port);
  return port->attributes.state == IBV_PORT_ACTIVE;
}

}  // namespace weft::verbs
