#pragma once

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

#include "weft/error.hpp"

namespace weft::ofi {

/// FI_SOCKADDR_IP, which came with libfabric 2.3.
inline constexpr std::uint32_t ip_socket_format = FI_ADDR_CXI + 2;

inline bool is_socket_format(std::uint32_t format) {
  return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ||
         format == ip_socket_format;
}

/// An IPv4 or IPv6 address with a port.
class SocketAddress {
 public:
  /// AF_UNSPEC if the libfabric format names no family.
  static int family_of(std::uint32_t format);
  static std::size_t size_of(int family);

  static std::optional<SocketAddress> from_bytes(const void* bytes, std::size_t size);
  /// `flags` are those of fi_getinfo. With AF_UNSPEC, IPv4 is preferred.
  static Result<SocketAddress> resolve(const char* node, const char* service, int family,
                                       std::uint64_t flags);
  static SocketAddress wildcard(int family);
  /// What `socket` is bound to.
  static std::optional<SocketAddress> of_socket(int socket);

  /// The address from which this host would reach this one, with no port.
  SocketAddress local_end() const;
  /// The same, with one of this host's addresses in place of the wildcard.
  SocketAddress reachable() const;

  int family() const { return storage_.any.sa_family; }
  std::uint32_t format() const { return family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN; }
  const sockaddr* get() const { return &storage_.any; }
  socklen_t size() const { return size_of(family()); }
  std::uint16_t port() const { return ntohs(storage_.four.sin_port); }
  std::optional<in_addr> multicast_group() const;
  std::string text() const;

 private:
  SocketAddress with_port(std::uint16_t number) const;
  bool is_wildcard() const;

  // The family and the port lie at the same place in both.
  union {
    sockaddr_in6 six;
    sockaddr_in four;
    sockaddr any;
  } storage_{};
};

}  // namespace weft::ofi
