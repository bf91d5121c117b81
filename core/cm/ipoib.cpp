#include "core/cm/ipoib.hpp"

#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include <cerrno>
#include <cstring>

namespace weft::cm {
namespace {

/// IFF_LOWER_UP, whose header clashes with libc's. IFF_RUNNING can be set without a carrier.
constexpr unsigned has_carrier = 1U << 16;

/// RFC 4391's link address. In the broadcast address the GID is the group's, with the pkey in it.
struct IpoibLinkAddress {
  std::array<std::uint8_t, 4> flags_and_qp;
  verbs::Gid gid;

  std::uint16_t partition() const { return (gid.bytes[4] << 8 | gid.bytes[5]) & 0x7FFF; }
};

std::optional<IpoibLinkAddress> link_address(const sockaddr* address) {
  if (address == nullptr || address->sa_family != AF_PACKET) return std::nullopt;
  const auto* link = reinterpret_cast<const sockaddr_ll*>(address);
  IpoibLinkAddress found;
  if (link->sll_hatype != ARPHRD_INFINIBAND || link->sll_halen != sizeof found) return std::nullopt;
  // getifaddrs makes room for addresses that are longer than the structure says.
  std::memcpy(&found, reinterpret_cast<const std::byte*>(link) + offsetof(sockaddr_ll, sll_addr),
              sizeof found);
  return found;
}

/// The subnet prefix is left out, since an interface may lag behind a change of it.
bool has_same_guid(const verbs::Gid& a, const verbs::Gid& b) {
  return verbs::to_ibv_gid(a).global.interface_id == verbs::to_ibv_gid(b).global.interface_id;
}

std::vector<SocketAddress> ip_addresses_of(const ifaddrs* interfaces, std::string_view name) {
  std::vector<SocketAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
      const std::string_view label = entry->ifa_name;  // An IPv4 alias is "ib0:1".
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      if (label.substr(0, label.find(':')) != name) continue;
      addresses.push_back(SocketAddress::copy_of(*entry->ifa_addr));
    }
  }
  return addresses;
}

Result<IpoibInterface> check_ready(const ifaddrs* interfaces, const ifaddrs& link,
                                   const std::string& port_name, std::uint16_t pkey) {
  const std::string name = link.ifa_name;
  const auto unready = [&](std::string_view state) {
    return fail(Status::unreachable, "multicast on {} needs its IPoIB interface {}, which {}",
                port_name, name, state);
  };
  if ((link.ifa_flags & IFF_UP) == 0) {
    return unready(fmt::format("is down; run `ip link set {} up`", name));
  }
  if ((link.ifa_flags & has_carrier) == 0) {
    return unready(fmt::format(
        "has not joined its broadcast group; check that a subnet manager runs, that partition "
        "{:#06x} has the `ipoib` flag there, and that the port has that group's rate and MTU",
        pkey));
  }
  IpoibInterface found{name, ip_addresses_of(interfaces, name)};
  if (!found.addresses.empty()) return found;
  return unready(
      fmt::format("has no address; any will do: run `ip address add ADDRESS dev {0}`, or `sysctl "
                  "net/ipv6/conf/{0}/disable_ipv6=0` for a link-local one",
                  name));
}

}  // namespace

Result<IpoibInterface> find_ipoib_interface(const ifaddrs* interfaces, const std::string& port_name,
                                            const verbs::Gid& port_gid, std::uint16_t pkey) {
  pkey |= 0x8000;
  std::optional<Error> first_problem;
  std::string parent;
  // A partition may have several interfaces, such as a bond and its members.
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    const auto own = link_address(entry->ifa_addr);
    if (!own || !has_same_guid(own->gid, port_gid)) continue;
    if (parent.empty()) parent = entry->ifa_name;
    const auto broadcast = link_address(entry->ifa_broadaddr);
    if (!broadcast || broadcast->partition() != (pkey & 0x7FFF)) continue;
    auto ready = check_ready(interfaces, *entry, port_name, pkey);
    if (ready) return ready;
    if (!first_problem) first_problem = ready.error();
  }
  if (first_problem) return Failure(*first_problem);
  if (parent.empty()) {
    return fail(Status::unreachable,
                "multicast on {} needs an IPoIB interface, and the port has none in this network "
                "namespace; run `modprobe ib_ipoib` and bring its interface up",
                port_name);
  }
  return fail(Status::unreachable,
              "multicast on {0} needs an IPoIB interface in partition {1:#06x}; run `ip link add "
              "link {2} name ib.{1:04x} up type ipoib pkey {1:#06x}`",
              port_name, pkey, parent);
}

Result<IpoibInterface> find_ipoib_interface(const verbs::Port& port) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return fail_errno(errno, fmt::format("cannot look for the IPoIB interface of {}", port.name()));
  }
  const verbs::Handle<ifaddrs, ::freeifaddrs> interfaces(first);
  return find_ipoib_interface(first, port.name(), port.gid, port.pkey);
}

}  // namespace weft::cm
