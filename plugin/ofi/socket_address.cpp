#include "plugin/ofi/socket_address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <cstring>

#include "plugin/ofi/object.hpp"

namespace weft::ofi {

int SocketAddress::family_of(std::uint32_t format) {
  if (format == FI_SOCKADDR_IN) return AF_INET;
  return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

std::size_t SocketAddress::size_of(int family) {
  return family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::optional<SocketAddress> SocketAddress::from_bytes(const void* bytes, std::size_t size) {
  SocketAddress address;
  if (bytes == nullptr || size < sizeof(sockaddr_in)) return std::nullopt;
  std::memcpy(&address.storage_, bytes, sizeof(sa_family_t));
  if (address.family() != AF_INET && address.family() != AF_INET6) return std::nullopt;
  if (size < address.size()) return std::nullopt;
  std::memcpy(&address.storage_, bytes, address.size());
  return address;
}

Result<SocketAddress> SocketAddress::resolve(const char* node, const char* service, int family,
                                             std::uint64_t flags) {
  const addrinfo wanted{
      .ai_flags = AI_PASSIVE | ((flags & FI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
      .ai_family = family,
      .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code = getaddrinfo(node, service, &wanted, &found);
  std::optional<SocketAddress> best;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (!best || (best->family() != AF_INET && each->ai_family == AF_INET)) {
      best = from_bytes(each->ai_addr, each->ai_addrlen);
    }
  }
  if (found != nullptr) freeaddrinfo(found);
  if (best) return *best;
  return tl::unexpected(
      Error{Status::not_found, fmt::format("node \"{}\" with service \"{}\" cannot be resolved: {}",
                                           node != nullptr ? node : "",
                                           service != nullptr ? service : "", gai_strerror(code))});
}

SocketAddress SocketAddress::wildcard(int family) {
  SocketAddress address;
  address.storage_.any.sa_family = family == AF_INET6 ? AF_INET6 : AF_INET;
  return address;
}

std::optional<SocketAddress> SocketAddress::of_socket(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address.storage_;
  if (getsockname(socket, &address.storage_.any, &size) != 0) return std::nullopt;
  return address;
}

SocketAddress SocketAddress::local_end() const {
  // Connecting a datagram socket looks up the route and sends nothing.
  const OwnedDescriptor probe(socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.number, get(), size()) != 0) return wildcard(family());
  return of_socket(probe.number).value_or(wildcard(family())).with_port(0);
}

SocketAddress SocketAddress::reachable() const {
  ifaddrs* interfaces = nullptr;
  if (!is_wildcard() || getifaddrs(&interfaces) != 0) return *this;
  SocketAddress best = *this;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    const auto address = from_bytes(each->ifa_addr, size());
    if (!address || address->family() != family() || (each->ifa_flags & IFF_UP) == 0) continue;
    if (family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->storage_.six.sin6_addr)) continue;
    best = address->with_port(port());
    if ((each->ifa_flags & IFF_LOOPBACK) == 0) break;
  }
  freeifaddrs(interfaces);
  return best;
}

std::optional<in_addr> SocketAddress::multicast_group() const {
  const in_addr host = storage_.four.sin_addr;
  if (family() != AF_INET || !IN_MULTICAST(ntohl(host.s_addr))) return std::nullopt;
  return host;
}

std::string SocketAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (family() == AF_INET6) {
    inet_ntop(AF_INET6, &storage_.six.sin6_addr, host.data(), host.size());
    return fmt::format("[{}]:{}", host.data(), port());
  }
  inet_ntop(AF_INET, &storage_.four.sin_addr, host.data(), host.size());
  return fmt::format("{}:{}", host.data(), port());
}

SocketAddress SocketAddress::with_port(std::uint16_t number) const {
  SocketAddress address = *this;
  address.storage_.four.sin_port = htons(number);
  return address;
}

bool SocketAddress::is_wildcard() const {
  return family() == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&storage_.six.sin6_addr)
                              : storage_.four.sin_addr.s_addr == INADDR_ANY;
}

}  // namespace weft::ofi
