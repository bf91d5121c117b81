#include "core/cm/rdmacm.hpp"

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/verbs/device.hpp"

namespace weft::cm {

Result<RdmacmChannel> open_rdmacm_channel() {
  RdmacmChannel channel(rdma_create_event_channel());
  if (!channel) {
    return fail(Status::unsupported,
                "cannot open the kernel's connection manager: {}; it needs an RDMA device, the "
                "rdma_ucm module and access to /dev/infiniband/rdma_cm",
                describe_errno(errno));
  }
  if (auto made = verbs::make_nonblocking(channel->fd); !made) return fail(made);
  return channel;
}

RdmacmEvent next_rdmacm_event(rdma_event_channel* channel) {
  rdma_cm_event* event = nullptr;
  return RdmacmEvent(rdma_get_cm_event(channel, &event) == 0 ? event : nullptr);
}

template <typename Family>
SocketAddress::SocketAddress(const Family& address) : size_(sizeof address) {
  std::memcpy(&storage_, &address, sizeof address);
}

SocketAddress SocketAddress::ip(const verbs::Gid& gid, std::uint16_t port) {
  if (const auto ipv4 = verbs::ipv4_address(gid)) {
    return SocketAddress(sockaddr_in{AF_INET, htobe16(port), {htobe32(*ipv4)}});
  }
  return SocketAddress(sockaddr_in6{AF_INET6, htobe16(port), 0, std::bit_cast<in6_addr>(gid)});
}

SocketAddress SocketAddress::infiniband(const verbs::Gid& gid, std::uint16_t pkey) {
  return SocketAddress(sockaddr_ib{.sib_family = AF_IB,
                                   .sib_pkey = htobe16(pkey),
                                   .sib_addr = std::bit_cast<ib_addr>(gid),
                                   .sib_sid = htobe64(RDMA_IB_IP_PS_UDP),
                                   .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)});
}

Address address_of(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const auto* ipv4 = reinterpret_cast<const sockaddr_in*>(address);
    return {verbs::gid_of_ipv4(be32toh(ipv4->sin_addr.s_addr)), be16toh(ipv4->sin_port)};
  }
  if (address->sa_family != AF_INET6) return {};
  const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(address);
  return {std::bit_cast<verbs::Gid>(ipv6->sin6_addr), be16toh(ipv6->sin6_port)};
}

Result<> bind_to_port(rdma_cm_id* id, const verbs::Port& port) {
  const bool is_ethernet = port.link_layer == verbs::LinkLayer::ethernet;
  auto local =
      is_ethernet ? SocketAddress::ip(port.gid) : SocketAddress::infiniband(port.gid, port.pkey);
  if (rdma_bind_addr(id, local.get()) == 0) return {};
  const int error = errno;
  return fail(Status::unreachable, "cannot bind to {} (GID {}) for multicast: {}{}", port.name(),
              to_string(port.gid), describe_errno(error),
              is_ethernet ? "; its network interface needs an IPv4 address" : "");
}

SocketAddress group_on_port(const verbs::Gid& group, const verbs::Port& port) {
  if (port.link_layer == verbs::LinkLayer::ethernet) return SocketAddress::ip(group);
  verbs::Gid mgid = group;
  const bool is_ipv4 = verbs::ipv4_address(group).has_value();
  if (is_ipv4) {
    mgid.bytes[10] = mgid.bytes[11] = 0;
    mgid.bytes[12] &= 0x0F;
  }
  if (is_ipv4 || verbs::subnet_prefix(group) >> 32 != own_mgid_prefix) {
    // RFC 4391's mapping, with the signature's lower byte 0x01 in place of IPoIB's 0x1b.
    const std::uint64_t prefix = is_ipv4 ? 0xFF124001'0000 : 0xFF126001'0000;
    const std::uint64_t start = htobe64((prefix | port.pkey | 0x8000) << 16);
    std::memcpy(mgid.bytes.data(), &start, 6);
  }
  return SocketAddress::infiniband(mgid, port.pkey);
}

Result<std::unique_ptr<Join>> Join::start(rdma_cm_id* id, const Address& name,
                                          const SocketAddress& group, bool send_only) {
  std::unique_ptr<Join> join(new Join(name, group));
  rdma_cm_join_mc_attr_ex attributes = {
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags =
          send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = join->group_.get()};
  if (rdma_join_multicast_ex(id, &attributes, join.get()) != 0) {
    return join_failure(id, "join", name, errno);
  }
  join->id_ = id;
  return join;
}

Join::~Join() {
  if (id_ != nullptr) rdma_leave_multicast(id_, group_.get());
}

Failure join_failure(const rdma_cm_id* id, std::string_view step, const Address& group,
                     int error_number) {
  return fail(
      Status::unreachable,
      "cannot {} multicast group {} on {}:{}: {}; RoCE needs IPv4 for both the group and the "
      "port, InfiniBand a subnet manager with the partition's IPoIB broadcast group",
      step, to_string(group), ibv_get_device_name(id->verbs->device), id->port_num,
      describe_errno(error_number));
}

bool wait_readable(int descriptor, Time deadline) {
  const Time now = Clock::now();
  if (now >= deadline) return false;
  const Duration nap = std::min<Duration>(deadline - now, std::chrono::hours(1));
  pollfd readable = {descriptor, POLLIN, 0};
  ::poll(&readable, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(nap).count()));
  return true;
}

}  // namespace weft::cm
