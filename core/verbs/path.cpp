// Apart from port.cpp because it needs no device: state machines and their fuzzers use it.

#include "core/verbs/port.hpp"

namespace weft::verbs {

ibv_ah_attr Port::path_to(const Gid& remote_gid, std::uint16_t remote_lid) const {
  constexpr std::uint8_t routed_hop_limit = 64;
  ibv_ah_attr path = {.dlid = remote_lid, .sl = service_level, .port_num = number};
  const bool other_subnet = remote_gid != Gid{} && subnet_prefix(remote_gid) != subnet_prefix(gid);
  if (needs_grh || other_subnet) {
    path.is_global = 1;
    path.grh = {.dgid = to_ibv_gid(remote_gid),
                .sgid_index = gid_index,
                .hop_limit = routed_hop_limit,
                .traffic_class = traffic_class};
  }
  return path;
}

}  // namespace weft::verbs
