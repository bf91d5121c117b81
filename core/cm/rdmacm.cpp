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

SocketAddress SocketAddress::copy_of(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return SocketAddress(reinterpret_cast<const sockaddr_in&>(address));
  }
  return SocketAddress(reinterpret_cast<const sockaddr_in6&>(address));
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

bool wait_readable(int descriptor, Time deadline) {
  const Time now = Clock::now();
  if (now >= deadline) return false;
  const Duration nap = std::min<Duration>(deadline - now, std::chrono::hours(1));
  pollfd readable = {descriptor, POLLIN, 0};
  ::poll(&readable, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(nap).count()));
  return true;
}

}  // namespace weft::cm
