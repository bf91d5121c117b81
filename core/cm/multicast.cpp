#include "core/cm/multicast.hpp"

#include <cerrno>

namespace weft::cm {
namespace {

/// An address of the organisation-local scope 239.192.0.0/14, which has room for 18 bits.
verbs::Gid ipv4_group(std::uint64_t number) {
  std::uint32_t folded = 0;
  for (; number != 0; number >>= 18) folded ^= number & 0x3FFFF;
  return verbs::gid_of_ipv4(0xEFC00000 | folded);
}

/// A transient, link-local MGID: ff12, the signature "WE", the partition and the number.
verbs::Gid native_group(std::uint64_t number, std::uint16_t pkey) {
  ibv_gid gid = {};
  gid.global.subnet_prefix = htobe64(0xFF125745ULL << 32 | std::uint64_t{pkey | 0x8000U} << 16);
  gid.global.interface_id = htobe64(number);
  return verbs::to_gid(gid);
}

Failure join_failure(const verbs::Port& port, std::string_view step, int error_number) {
  const bool is_ethernet = port.link_layer == verbs::LinkLayer::ethernet;
  return fail(Status::unreachable, "cannot {} for multicast on {}: {}; {}", step, port.name(),
              describe_errno(error_number),
              is_ethernet ? "RoCE multicast needs an IPv4 address on the port's interface"
                          : "check that the subnet manager runs and has the partition's IPoIB "
                            "broadcast group, from which new groups take their parameters");
}

}  // namespace

Result<Membership> Membership::start(const verbs::Port& port, std::uint64_t group_number) {
  Membership membership;
  membership.port_ = port;
  if (auto opened = verbs::move_into(membership.channel_, open_rdmacm_channel()); !opened) {
    return fail(opened);
  }
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(membership.channel_.get(), &id, nullptr, RDMA_PS_UDP) != 0) {
    return join_failure(port, "create an id", errno);
  }
  membership.id_.reset(id);

  const bool is_ethernet = port.link_layer == verbs::LinkLayer::ethernet;
  auto local =
      is_ethernet ? SocketAddress::ip(port.gid) : SocketAddress::infiniband(port.gid, port.pkey);
  if (rdma_bind_addr(id, local.get()) != 0) return join_failure(port, "bind an id", errno);
  const verbs::Gid native = native_group(group_number, port.pkey);
  const SocketAddress group =
      is_ethernet
          ? SocketAddress::ip(verbs::ipv4_address(port.gid) ? ipv4_group(group_number) : native)
          : SocketAddress::infiniband(native, port.pkey);
  if (const int error = start_join(id, group, false, nullptr)) {
    return join_failure(port, "join a group", error);
  }
  return membership;
}

Result<bool> Membership::poll() {
  while (const RdmacmEvent event = next_rdmacm_event(channel_.get())) {
    if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
      const ibv_ah_attr& path = event->param.ud.ah_attr;
      group_ = {verbs::to_gid(path.grh.dgid), path.dlid, verbs::QKey{event->param.ud.qkey}, path};
      joined_ = true;
    } else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR ||
               event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      const bool was_joined = std::exchange(joined_, false);
      return join_failure(port_, was_joined ? "stay in a group" : "join a group",
                          event->status != 0 ? std::abs(event->status) : ENODEV);
    }
  }
  return joined_;
}

Result<Membership> Membership::join(const verbs::Port& port, std::uint64_t group_number,
                                    Duration limit) {
  const Time deadline = Clock::now() + limit;
  auto membership = start(port, group_number);
  if (!membership) return membership;
  do {
    const auto joined = membership->poll();
    if (!joined) return fail(joined);
    if (*joined) return membership;
  } while (wait_readable(membership->descriptor(), deadline));
  Error late = join_failure(port, "join a group", ETIMEDOUT).value();
  late.status = Status::timed_out;
  return Failure(std::move(late));
}

}  // namespace weft::cm
