// Joins, which stand in for the subnet administrator's on InfiniBand and for IGMP's on RoCE.
#include <algorithm>

#include "plugin/softhca/fabric/subnet.hpp"
#include "plugin/softhca/rdmacm/identifier.hpp"

namespace weft::soft {
namespace {

constexpr std::uint8_t ipv4_signature = 0x40;
constexpr std::uint8_t ipv6_signature = 0x60;
constexpr std::uint8_t ipoib_signature = 0x1B;
constexpr std::uint8_t rdma_cm_signature = 0x01;

/// RFC 4391's mapping. The UDP port space changes a byte to stay out of IPoIB's groups.
ibv_gid infiniband_group(const Identifier& identifier, const sockaddr& address) {
  ibv_gid group = address_bytes(address);
  if (is_wildcard(address)) {
    const std::uint64_t fresh = ++fabric().next_identifier;
    group = {{0xFF, 0x12, 0xA0, ipoib_signature}};
    std::memcpy(&group.raw[8], &fresh, sizeof fresh);
    return group;
  }
  const bool assigned =
      group.raw[0] == 0xFF && group.raw[2] == 0xA0 && group.raw[3] == ipoib_signature;
  if (address.sa_family == AF_IB || assigned) return group;
  const bool ipv4 = address.sa_family == AF_INET;
  const std::uint16_t pkey = identifier.port->pkey(identifier.port->preferred_pkey_index());
  group.raw[0] = 0xFF;
  group.raw[1] = 0x12;
  group.raw[2] = ipv4 ? ipv4_signature : ipv6_signature;
  group.raw[3] = identifier.ps == RDMA_PS_IPOIB ? ipoib_signature : rdma_cm_signature;
  group.raw[4] = pkey >> 8;
  group.raw[5] = pkey;
  if (ipv4) group.raw[12] &= 0x0F;
  return group;
}

int find_group_gid(const Identifier& identifier, const sockaddr& address, ibv_gid& group) {
  if (!identifier.port->ethernet) {
    group = infiniband_group(identifier, address);
  } else if (address.sa_family == AF_INET && identifier.port->has_ip_address) {
    group = ipv4_gid(reinterpret_cast<const sockaddr_in&>(address).sin_addr);
  } else {
    return refuse(EINVAL, "RoCE v2 joins IPv4 groups only, from an IPv4 address");
  }
  return is_multicast_gid(group) ? 0 : refuse(EINVAL, "the address is not that of a group");
}

std::uint8_t group_rate(const Claim* join) {
  for (const LinkRate& rate : link_rates) {
    if (join != nullptr && rate.gigabits == join->gigabits) return rate.static_rate;
  }
  return IBV_RATE_MAX;
}

ibv_ah_attr group_address(const Port& port, const Membership& membership) {
  constexpr std::uint8_t default_hop_limit = 64;
  const ibv_gid& group = membership.group;
  return {.grh = {.dgid = group,
                  .sgid_index = static_cast<std::uint8_t>(port.preferred_gid_index()),
                  .hop_limit = port.ethernet ? default_hop_limit : std::uint8_t{0}},
          .dlid = port.ethernet ? std::uint16_t{0} : multicast_lid(group),
          .static_rate = group_rate(membership.claim),
          .is_global = 1,
          .port_num = port.number};
}

/// Returns the status of the join's event.
int claim_membership(const Identifier& identifier, Membership& membership) {
  const Port& port = *identifier.port;
  if (fabric().faults.join_fails[port.node] || fabric().faults.outage || !port.active) {
    return -refuse(ETIMEDOUT, "a multicast join gets no answer").error;
  }
  const FabricLock lock;
  Claim join{membership.send_only ? ClaimKind::send_join : ClaimKind::join,
             context_of(identifier.verbs).driver->process->index, port.index, identifier.qkey(),
             membership.group};
  if (const char* why = admit_to_group(join, identifier.ps == RDMA_PS_IPOIB)) {
    return -refuse(EINVAL, "a join is refused: %s", why).error;
  }
  membership.claim = add_claim(join);
  return membership.claim != nullptr ? 0 : -ENOMEM;
}

int join_group(Identifier& identifier, const sockaddr& address, bool send_only, void* context) {
  const std::lock_guard lock(cm_mutex());
  if (identifier.port == nullptr || identifier.qp_type != IBV_QPT_UD ||
      address_size(address) == 0) {
    return refuse(EINVAL, "a join needs a group's address and a UD id that is bound to a device")
        .minus_one();
  }
  if (!identifier.port->ethernet &&
      !(identifier.has_interface && has_joined_broadcast_group(*identifier.port))) {
    return refuse(EADDRNOTAVAIL,
                  "on InfiniBand a join needs an id that is bound to an IPoIB interface, which "
                  "must be in its broadcast group")
        .minus_one();
  }
  Membership membership{.context = context, .send_only = send_only};
  std::memcpy(&membership.address, &address, address_size(address));
  if (const int error = find_group_gid(identifier, address, membership.group)) {
    return Failure{error}.minus_one();
  }
  rdma_cm_event event{.id = &identifier, .status = claim_membership(identifier, membership)};
  event.event = event.status == 0 ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR;
  event.param.ud = {.private_data = context,
                    .ah_attr = group_address(*identifier.port, membership),
                    .qp_num = multicast_queue_pair,
                    .qkey = identifier.qkey()};
  identifier.memberships.push_back(membership);
  return report_event(identifier, event);
}

}  // namespace

void attach_on_join(Identifier& identifier, rdma_cm_event& event) {
  if (event.event != RDMA_CM_EVENT_MULTICAST_JOIN || identifier.qp == nullptr) return;
  const ibv_ah_attr& address = event.param.ud.ah_attr;
  for (Membership& membership : identifier.memberships) {
    if (membership.send_only || !same_gid(membership.group, address.grh.dgid)) continue;
    event.status = -ibv_attach_mcast(identifier.qp, &membership.group, address.dlid);
    if (event.status == 0) membership.attached_lid = address.dlid;
    if (event.status != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  }
}

void report_lost_memberships() {
  const std::lock_guard lock(cm_mutex());
  for (Identifier* identifier : identifiers()) {
    for (Membership& membership : identifier->memberships) {
      if (membership.claim == nullptr || context_of(identifier->verbs).driver->inherited ||
          is_membership(*membership.claim) || std::exchange(membership.is_lost, true) ||
          identifier->channel == nullptr) {
        continue;
      }
      rdma_cm_event event{
          .id = identifier, .event = RDMA_CM_EVENT_MULTICAST_ERROR, .status = -ENETRESET};
      event.param.ud = {.private_data = membership.context, .ah_attr = {{membership.group}}};
      report_event(*identifier, event);
    }
  }
}

void leave_group(Identifier& identifier, Membership& membership) {
  if (membership.claim == nullptr || context_of(identifier.verbs).driver->inherited) return;
  if (membership.attached_lid && identifier.qp != nullptr) {
    ibv_detach_mcast(identifier.qp, &membership.group, *membership.attached_lid);
  }
  const FabricLock lock;
  drop_claim(*membership.claim);
}

}  // namespace weft::soft

using namespace weft::soft;

int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* context) {
  return join_group(*static_cast<Identifier*>(id), *address, false, context);
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* wanted, void* context) {
  if ((wanted->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) == 0 ||
      (wanted->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) == 0 ||
      wanted->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
    return refuse(EINVAL, "rdma_join_multicast_ex: it needs an address and flags").minus_one();
  }
  return join_group(*static_cast<Identifier*>(id), *wanted->addr,
                    wanted->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* address) {
  auto& identifier = *static_cast<Identifier*>(id);
  const std::lock_guard lock(cm_mutex());
  std::vector<Membership>& memberships = identifier.memberships;
  const auto found = std::find_if(memberships.begin(), memberships.end(), [&](const auto& member) {
    return std::memcmp(&member.address, address, address_size(*address)) == 0;
  });
  if (found == memberships.end()) {
    return refuse(EADDRNOTAVAIL, "rdma_leave_multicast: the id is not in the group").minus_one();
  }
  leave_group(identifier, *found);
  if (auto* channel = static_cast<EventChannel*>(id->channel)) {
    channel->events.discard([&](const rdma_cm_event& event) {
      return event.id == id && same_gid(event.param.ud.ah_attr.grh.dgid, found->group);
    });
  }
  memberships.erase(found);
  return 0;
}
