// The conformance suite runs unchanged on the software HCA, on Soft-RoCE and on the kernel's
// InfiniBand stack, so a difference between them is a failing test. It asks only for the link
// layer.
#pragma once

#include "tests/softhca/rig.hpp"
#include "tests/subnet.hpp"

namespace rig::conformance {

namespace subnet = weft::test::subnet;

/// The device at a place of the subnet. On RoCE one device stands at all of them.
struct Port : Node {
  explicit Port(subnet::Place place) : Node(device_at(place)) {}

  static std::string device_at(subnet::Place place) {
    const std::vector<std::string> names = device_names();
    return names.at(place % names.size());
  }

  ibv_port_attr attributes() const {
    ibv_port_attr found{};
    EXPECT_EQ(ibv_query_port(context, 1, &found), 0);
    return found;
  }
  bool is_infiniband() const { return attributes().link_layer == IBV_LINK_LAYER_INFINIBAND; }

  /// On RoCE, that of its RoCE v2 GID over IPv4.
  ibv_ah_attr own_address() const {
    if (is_infiniband()) return address();
    for (int index = 0; index < attributes().gid_tbl_len; ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(context, 1, index, &entry, 0) == 0 &&
          entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.global.subnet_prefix == 0) {
        return address(index);
      }
    }
    ADD_FAILURE() << "the port has no IPv4 GID";
    return {};
  }

  /// Passes over other events.
  bool raises(ibv_event_type type) const {
    for (int others = 0; others < 100; ++others) {
      if (next_event().event_type == type) return true;
    }
    return false;
  }
};

}  // namespace rig::conformance
