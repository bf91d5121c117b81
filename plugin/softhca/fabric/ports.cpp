#include "plugin/softhca/fabric/ports.hpp"

#include <endian.h>

#include "plugin/softhca/fabric/fabric.hpp"

namespace weft::soft {
namespace {

constexpr std::uint64_t link_local_prefix = 0xFE80'0000'0000'0000;
constexpr std::uint64_t guid_base = 0x0257'4546'5400'0000;
constexpr std::uint32_t benchmarking_network = 0xC612'0000;  // 198.18.0.0, which no one routes.
constexpr std::uint16_t first_multicast_lid = 0xC000;

ibv_gid guid_gid(const Port& port) {
  ibv_gid gid{};
  const std::uint64_t subnet = port.ethernet ? 0 : port.gid_changes << 8 | port.subnet;
  gid.global.subnet_prefix = htobe64(link_local_prefix + subnet);
  gid.global.interface_id = htobe64(port.guid());
  return gid;
}

std::uint32_t first_ipv4_index(const Port& port) {
  return port.gid_holes ? 4 + 2 * (port.node % 5) : 2;
}

bool answers_to(const Port& port, const ibv_gid& gid) {
  if (same_gid(gid, guid_gid(port))) return true;
  return port.ethernet && port.has_ip_address && same_gid(gid, ipv4_gid(port.ip_address()));
}

bool is_addressed_by(const Port& port, const ibv_ah_attr& attributes) {
  return (port.ethernet || attributes.dlid == port.lid()) &&
         (attributes.is_global == 0 || answers_to(port, attributes.grh.dgid));
}

}  // namespace

std::uint16_t Port::lid() const { return ethernet ? 0 : lid_changes % 32 * max_ports + index + 1; }

std::uint64_t Port::guid() const { return guid_base + (std::uint64_t{node} << 16) + ordinal + 1; }

in_addr Port::ip_address() const {
  const std::uint32_t host = (ethernet ? gid_changes % 3 * max_node_ports : 0) + ordinal + 1;
  return {htobe32(benchmarking_network + (std::uint32_t{node} << 8) + host)};
}

ibv_gid Port::link_local_address() const {
  return {.global = {htobe64(link_local_prefix), htobe64(guid())}};
}

std::optional<GidEntry> Port::gid(std::uint32_t table_index) const {
  if (!ethernet) {
    if (table_index != 0) return std::nullopt;
    return GidEntry{guid_gid(*this), IBV_GID_TYPE_IB};
  }
  const ibv_gid_type type = table_index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
  if (table_index < 2) return GidEntry{guid_gid(*this), type};
  if (!has_ip_address || table_index / 2 != first_ipv4_index(*this) / 2) return std::nullopt;
  return GidEntry{ipv4_gid(ip_address()), type};
}

std::uint16_t Port::pkey(std::uint32_t table_index) const {
  if (pkey_changes != 0 && table_index == preferred_pkey_index())
    return 0xC000 + pkey_changes % 8 * max_ports + index;
  if (default_pkey) return table_index == 0 ? 0xFFFF : 0;
  if (table_index == 0) return 0x7FFF;
  return table_index == preferred_pkey_index() ? 0x8001 : 0;
}

std::uint32_t Port::preferred_gid_index() const {
  return ethernet ? first_ipv4_index(*this) + 1 : 0;
}

std::uint32_t Port::preferred_pkey_index() const { return default_pkey ? 0 : 1 + node % 3; }

ibv_gid ipv4_gid(in_addr address) {
  ibv_gid gid{};
  gid.raw[10] = gid.raw[11] = 0xFF;
  std::memcpy(&gid.raw[12], &address, sizeof address);
  return gid;
}

bool is_ipv4_gid(const ibv_gid& gid) {
  const ibv_gid prefix = ipv4_gid({});
  return std::memcmp(&gid, &prefix, 12) == 0;
}

bool is_multicast_gid(const ibv_gid& gid) {
  return gid.raw[0] == 0xFF || (is_ipv4_gid(gid) && gid.raw[12] >> 4 == 0xE);
}

std::uint16_t multicast_lid(const ibv_gid& group) {
  std::uint32_t hash = 0;
  for (const std::uint8_t byte : group.raw) hash = hash * 31 + byte;
  return first_multicast_lid + (hash % 0x3FFF + fabric().manager_restarts) % 0x3FFF;
}

std::uint16_t find_destination(const Port& source, const ibv_ah_attr& attributes) {
  auto& ports = fabric().ports;
  if (source.ethernet) {
    for (const Port& port : ports) {
      if (port.ethernet && answers_to(port, attributes.grh.dgid)) return port.index;
    }
    return no_port;
  }
  const std::uint32_t index = (attributes.dlid - 1U) % max_ports;
  if (index >= ports.count || ports[index].ethernet) return no_port;
  return is_addressed_by(ports[index], attributes) ? index : no_port;
}

const char* obstacle(const Path& path, const Port& destination) {
  const Port& source = fabric().ports[path.source];
  if (fabric().faults.outage) return "the fabric has an outage";
  if (!source.active) return "the local port is down";
  if (!destination.active) return "the remote port is down";
  if ((destination.lid_changes != 0 || destination.gid_changes != 0) && !path.multicast &&
      !is_addressed_by(destination, path.attributes)) {
    return "the remote port has changed its address";
  }
  if (source.subnet != destination.subnet || source.ethernet != destination.ethernet) {
    return "the ports are on different subnets";
  }
  if (!path.leaves_node && source.node != destination.node) {
    return "a routed path needs a RoCE v2 GID that is not link-local, and a hop limit above 1";
  }
  return nullptr;
}

}  // namespace weft::soft
