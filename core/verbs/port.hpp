#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/verbs/device.hpp"
#include "core/verbs/gid.hpp"
#include "weft/settings.hpp"

namespace weft::verbs {

enum class LinkLayer : std::uint8_t { infiniband, ethernet };

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

/// What the user may fix about paths; the rest is found on each host.
struct PathOptions {
  std::string gid;                    ///< A GID, IP address or subnet; empty takes the best GID.
  std::optional<std::uint16_t> pkey;  ///< Matched without its membership bit.
  std::uint8_t service_level = 0;
  std::optional<std::uint8_t> traffic_class;

  static PathOptions from(const Settings& settings);
  static PathOptions from_settings();
};

/// A port of this host, usable or not.
struct PortStatus {
  std::string device;
  std::uint8_t number = 0;
  ibv_port_state state = IBV_PORT_DOWN;
  LinkLayer link_layer = LinkLayer::infiniband;
  double gigabits_per_second = 0;
  ibv_mtu mtu = IBV_MTU_256;
  std::uint16_t lid = 0;
  Gid gid;  ///< The one that Port::open would choose; zero if there is none.
  /// Equal for ports of one subnet: the subnet prefix, or for RoCE over IPv4 the network address.
  std::uint64_t subnet = 0;
  std::string problem;  ///< Why the port or its device could not be queried, if so.

  std::string name() const { return fmt::format("{}:{}", device, number); }
  bool active() const { return state == IBV_PORT_ACTIVE; }
};

/// Every port of every device. A device that cannot be opened appears as one port that is down.
std::vector<PortStatus> list_ports(const PathOptions& options = PathOptions::from_settings());

/// An active port, with the local half of every path through it.
struct Port {
  std::shared_ptr<Device> device;
  std::uint8_t number = 0;
  LinkLayer link_layer = LinkLayer::infiniband;
  std::uint16_t lid = 0;
  Gid gid;
  std::uint8_t gid_index = 0;
  std::uint16_t pkey = 0;
  std::uint16_t pkey_index = 0;
  ibv_mtu mtu = IBV_MTU_256;
  std::uint32_t max_message_size = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  bool needs_grh = false;
  double gigabits_per_second = 0;  ///< 0 if unknown.

  static Result<Port> open(std::string_view device, std::uint8_t number,
                           const PathOptions& options = PathOptions::from_settings());

  std::string name() const { return fmt::format("{}:{}", device->name(), number); }
  ibv_ah_attr path_to(const Gid& remote_gid, std::uint16_t remote_lid) const;
  /// Asks the device now. An error means that it does not answer.
  Result<bool> is_active() const;
  /// Asks the device whether the port, if active, has lost an address by which its peers know it.
  /// Says which and what to do, or is empty.
  std::string address_change() const;
};

}  // namespace weft::verbs
