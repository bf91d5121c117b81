// From addresses to devices.
#include <endian.h>
#include <infiniband/ib.h>
#include <netdb.h>

#include "plugin/softhca/host.hpp"
#include "plugin/softhca/rdmacm/identifier.hpp"

namespace weft::soft {
namespace {

constexpr std::uint16_t first_ephemeral_port = 32768;

struct SharedDevice {
  ibv_context* context = nullptr;
  ibv_pd* domain = nullptr;
};

/// librdmacm keeps these for itself, so they do not count as the program's objects.
SharedDevice& shared_device(std::uint32_t index) {
  static auto* devices = new std::map<std::uint32_t, SharedDevice>();
  SharedDevice& device = (*devices)[index];
  if (device.context != nullptr && !context_of(device.context).driver->inherited) return device;
  device = {ibv_open_device(device_handle(index))};
  if (device.context == nullptr) return device;
  device.domain = ibv_alloc_pd(device.context);
  const Call call(device.context, Call::teardown);
  call.driver.objects(ObjectKind::context) -= 1;
  if (device.domain != nullptr) call.driver.objects(ObjectKind::pd) -= 1;
  return device;
}

bool has_address(const Port& port, const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr wanted = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return port.has_ip_address && wanted.s_addr == port.ip_address().s_addr;
  }
  if (address.sa_family == AF_INET6 && port.has_link_local_address()) {
    return reinterpret_cast<const sockaddr_in6&>(address).sin6_scope_id == port.interface_index() &&
           same_gid(address_bytes(address), port.link_local_address());
  }
  const sa_family_t family_of_gid = port.ethernet ? AF_INET6 : AF_IB;
  return address.sa_family == family_of_gid &&
         same_gid(address_bytes(address), port.gid(0).value_or(GidEntry{}).gid);
}

/// The node's port that has `address`, or without one, the port that its IP routes lead to.
const Port* local_port(const sockaddr* address) {
  const std::optional<std::uint32_t> node = host_node();
  for (const Port& port : fabric().ports) {
    if (!is_local(port) || (address == nullptr && port.node != node)) continue;
    if (address != nullptr ? has_address(port, *address) : port.active && port.has_ip_address) {
      return &port;
    }
  }
  return nullptr;
}

int bind_to_port(Identifier& identifier, const Port& port) {
  if (identifier.ps == RDMA_PS_IPOIB && port.ethernet) {
    return refuse(EINVAL, "the IPoIB port space binds on InfiniBand links only");
  }
  identifier.verbs = shared_context(port.device);
  if (identifier.verbs == nullptr) return errno;
  identifier.port = &port;
  identifier.port_num = port.number;
  rdma_addr& addresses = identifier.route.addr;
  addresses.addr.ibaddr.sgid = port.gid(port.preferred_gid_index()).value_or(GidEntry{}).gid;
  addresses.addr.ibaddr.pkey = htobe16(port.pkey(port.preferred_pkey_index()));
  identifier.has_interface = addresses.src_addr.sa_family != AF_IB;
  if (is_wildcard(addresses.src_addr)) {
    addresses.src_sin = {AF_INET, addresses.src_sin.sin_port, port.ip_address()};
  }
  return 0;
}

int bind_identifier(Identifier& identifier, const sockaddr& address) {
  if (address_size(address) == 0) return refuse(EAFNOSUPPORT, "the address is of no known family");
  rdma_addr& addresses = identifier.route.addr;
  if (addresses.src_addr.sa_family != AF_UNSPEC) return refuse(EINVAL, "the id is already bound");
  if (const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(address);
      address.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr) &&
      ipv6.sin6_scope_id == 0) {
    return refuse(EINVAL, "a link-local address needs its interface's index");
  }
  const Port* port = is_wildcard(address) ? nullptr : local_port(&address);
  if (port == nullptr && !is_wildcard(address)) {
    return refuse(EADDRNOTAVAIL, "no port of this node has the address");
  }
  std::memcpy(&addresses.src_storage, &address, address_size(address));
  if (address.sa_family != AF_IB && addresses.src_sin.sin_port == 0) {
    addresses.src_sin.sin_port = htobe16(first_ephemeral_port | ++fabric().next_identifier);
  }
  const int error = port != nullptr ? bind_to_port(identifier, *port) : 0;
  if (error != 0) addresses.src_storage = {};
  return error;
}

sockaddr* copy_address(const sockaddr* address, socklen_t size) {
  auto* copy = new sockaddr_storage();
  std::memcpy(copy, address, std::min<std::size_t>(size, sizeof *copy));
  return reinterpret_cast<sockaddr*>(copy);
}

void set_address(rdma_addrinfo& result, const sockaddr* address, socklen_t size, bool source) {
  (source ? result.ai_src_addr : result.ai_dst_addr) = copy_address(address, size);
  (source ? result.ai_src_len : result.ai_dst_len) = size;
}

__be16 port_of(const sockaddr_in& address) {
  return address.sin_family == AF_INET || address.sin_family == AF_INET6 ? address.sin_port : 0;
}

}  // namespace

bool is_local(const Port& port) {
  return !fabric().devices[port.device].removed &&
         (has_listed_devices_of(port.node) || port.node == host_node());
}

ibv_context* shared_context(std::uint32_t device) { return shared_device(device).context; }
ibv_pd* shared_protection_domain(std::uint32_t device) { return shared_device(device).domain; }

std::size_t address_size(const sockaddr& address) {
  if (address.sa_family == AF_INET) return sizeof(sockaddr_in);
  if (address.sa_family == AF_INET6) return sizeof(sockaddr_in6);
  return address.sa_family == AF_IB ? sizeof(sockaddr_ib) : 0;
}

ibv_gid address_bytes(const sockaddr& address) {
  ibv_gid bytes{};
  if (address.sa_family == AF_INET) {
    std::memcpy(&bytes.raw[12], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
  } else if (address.sa_family == AF_INET6) {
    std::memcpy(&bytes, &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, sizeof bytes);
  } else if (address.sa_family == AF_IB) {
    std::memcpy(&bytes, &reinterpret_cast<const sockaddr_ib&>(address).sib_addr, sizeof bytes);
  }
  return bytes;
}

}  // namespace weft::soft

using namespace weft::soft;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const std::lock_guard lock(cm_mutex());
  const int error = bind_identifier(*static_cast<Identifier*>(id), *address);
  return error == 0 ? 0 : Failure{error}.minus_one();
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int) {
  auto& identifier = *static_cast<Identifier*>(id);
  const std::lock_guard lock(cm_mutex());
  if (destination == nullptr || address_size(*destination) == 0) {
    return refuse(EINVAL, "rdma_resolve_addr: it needs a destination").minus_one();
  }
  if (source != nullptr && source->sa_family != AF_UNSPEC &&
      id->route.addr.src_addr.sa_family == AF_UNSPEC) {
    if (const int error = bind_identifier(identifier, *source)) return Failure{error}.minus_one();
  }
  int error = 0;
  if (identifier.port == nullptr) {
    const Port* port = local_port(nullptr);
    error = port != nullptr ? bind_to_port(identifier, *port)
                            : refuse(ENODEV, "no active port of this node has an IP address");
  }
  std::memcpy(&id->route.addr.dst_storage, destination, address_size(*destination));
  rdma_cm_event event{.id = id, .status = -error};
  event.event = error == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR;
  return report_event(identifier, event);
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return port_of(id->route.addr.src_sin); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return port_of(id->route.addr.dst_sin); }

ibv_context** rdma_get_devices(int* count) {
  int found = 0;
  ibv_device** devices = ibv_get_device_list(&found);
  if (count != nullptr) *count = found;
  if (devices == nullptr) return nullptr;
  const std::lock_guard lock(cm_mutex());
  auto** contexts = new ibv_context*[found + 1]();
  for (int index = 0; index < found; ++index) {
    contexts[index] = shared_context(ibv_get_device_index(devices[index]));
  }
  ibv_free_device_list(devices);
  return contexts;
}

void rdma_free_devices(ibv_context** contexts) { delete[] contexts; }

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* given,
                     rdma_addrinfo** result) {
  const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
  if (node == nullptr && service == nullptr && given == nullptr) return Failure{EINVAL}.minus_one();
  const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  addrinfo* found = nullptr;
  if (node != nullptr || service != nullptr) {
    // The software fabric has no name service, and asks no other.
    const addrinfo numeric{.ai_flags = AI_NUMERICHOST | (passive ? AI_PASSIVE : 0),
                           .ai_family = hints.ai_family == AF_IB ? AF_UNSPEC : hints.ai_family};
    if (const int error = getaddrinfo(node, service, &numeric, &found)) return error;
  }
  auto* info = *result =
      new rdma_addrinfo{hints.ai_flags, hints.ai_family, hints.ai_qp_type, hints.ai_port_space};
  if (found != nullptr) {
    info->ai_family = found->ai_family;
    set_address(*info, found->ai_addr, found->ai_addrlen, passive);
    freeaddrinfo(found);
  }
  if (info->ai_src_addr == nullptr && hints.ai_src_addr != nullptr) {
    set_address(*info, hints.ai_src_addr, hints.ai_src_len, true);
  }
  if (info->ai_dst_addr == nullptr && hints.ai_dst_addr != nullptr) {
    set_address(*info, hints.ai_dst_addr, hints.ai_dst_len, false);
  }
  return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* info) {
  if (info == nullptr) return;
  delete reinterpret_cast<sockaddr_storage*>(info->ai_src_addr);
  delete reinterpret_cast<sockaddr_storage*>(info->ai_dst_addr);
  delete info;
}
