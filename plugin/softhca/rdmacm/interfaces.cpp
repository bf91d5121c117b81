// The ports' IPoIB interfaces, as getifaddrs shows them.
//
// They carry no IP, so a launcher or a TCP transport must never choose one. They are therefore
// listed only while the process has a librdmacm id, the one thing that can use them.
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include <cstdio>

#include "plugin/softhca/fabric/subnet.hpp"
#include "plugin/softhca/rdmacm/identifier.hpp"

namespace weft::soft {
namespace {

constexpr unsigned lower_layer_up = 1U << 16;  // IFF_LOWER_UP, which libc lacks.

/// Marks the entries that are not libc's to free.
constinit char own_entry_mark = 0;

struct InterfaceEntry : ifaddrs {
  std::array<char, IF_NAMESIZE> name;
  sockaddr_storage address, broadcast, netmask;
};

InterfaceEntry& prepend_entry(ifaddrs*& list, const Port& port) {
  auto& entry = *new InterfaceEntry();
  entry.ifa_next = std::exchange(list, &entry);
  std::snprintf(entry.name.data(), entry.name.size(), port.default_pkey ? "ib%u" : "ib%u.8001",
                port.ordinal);
  entry.ifa_name = entry.name.data();
  entry.ifa_flags = IFF_BROADCAST | IFF_MULTICAST | (port.ipoib != Ipoib::down ? IFF_UP : 0) |
                    (has_ipoib_carrier(port) ? IFF_RUNNING | lower_layer_up : 0);
  entry.ifa_addr = reinterpret_cast<sockaddr*>(&entry.address);
  entry.ifa_data = &own_entry_mark;
  return entry;
}

/// RFC 4391: four bytes of flags and QP number, then the GID.
void write_link_address(sockaddr_storage& storage, const Port& port, const ibv_gid& gid) {
  constexpr std::size_t gid_offset = 4;
  const sockaddr_ll link{.sll_family = AF_PACKET,
                         .sll_ifindex = static_cast<int>(port.interface_index()),
                         .sll_hatype = ARPHRD_INFINIBAND,
                         .sll_halen = gid_offset + sizeof gid};
  std::memcpy(&storage, &link, sizeof link);
  std::memcpy(reinterpret_cast<char*>(&storage) + offsetof(sockaddr_ll, sll_addr) + gid_offset,
              &gid, sizeof gid);
}

template <typename Address>
void prepend_address(ifaddrs*& list, const Port& port, const Address& address,
                     const Address& netmask) {
  InterfaceEntry& entry = prepend_entry(list, port);
  std::memcpy(&entry.address, &address, sizeof address);
  entry.ifa_netmask = static_cast<sockaddr*>(std::memcpy(&entry.netmask, &netmask, sizeof netmask));
}

void prepend_interface(ifaddrs*& list, const Port& port) {
  if (port.has_link_local_address()) {
    sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_scope_id = port.interface_index()};
    const ibv_gid bytes = port.link_local_address();
    std::memcpy(&address.sin6_addr, &bytes, sizeof bytes);
    sockaddr_in6 netmask{AF_INET6};
    std::memset(&netmask.sin6_addr, 0xFF, 8);
    prepend_address(list, port, address, netmask);
  }
  if (port.has_ip_address) {
    prepend_address(list, port, sockaddr_in{AF_INET, 0, port.ip_address()},
                    sockaddr_in{AF_INET, 0, {htobe32(0xFFFE'0000)}});
  }
  const std::uint16_t pkey = port.pkey(port.preferred_pkey_index());
  ibv_gid group{{0xFF, 0x12, 0x40, 0x1B, static_cast<std::uint8_t>(pkey >> 8),
                 static_cast<std::uint8_t>(pkey)}};
  std::memset(&group.raw[12], 0xFF, 4);
  InterfaceEntry& link = prepend_entry(list, port);
  write_link_address(link.address, port, port.gid(0).value_or(GidEntry{}).gid);
  write_link_address(link.broadcast, port, group);
  link.ifa_broadaddr = reinterpret_cast<sockaddr*>(&link.broadcast);
}

template <typename Function>
Function* from_libc(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace
}  // namespace weft::soft

using namespace weft::soft;

int getifaddrs(ifaddrs** list) noexcept {
  if (from_libc<int(ifaddrs**)>("getifaddrs")(list) != 0) return -1;
  if (const std::lock_guard lock(cm_mutex()); identifiers().empty()) return 0;
  for (const Port& port : fabric().ports) {
    if (!port.ethernet && port.ipoib != Ipoib::absent && is_local(port)) {
      prepend_interface(*list, port);
    }
  }
  return 0;
}

void freeifaddrs(ifaddrs* list) noexcept {
  while (list != nullptr && list->ifa_data == &own_entry_mark) {
    delete static_cast<InterfaceEntry*>(std::exchange(list, list->ifa_next));
  }
  from_libc<void(ifaddrs*)>("freeifaddrs")(list);
}
