#pragma once

// The kernel copies a join's parameters from the partition's IPoIB broadcast group, which it finds
// through the interface that the id is bound to. So on InfiniBand every join needs an address of
// the IPoIB interface of its port and partition. No IP packet is ever sent on it.

#include <ifaddrs.h>

#include <string>
#include <vector>

#include "core/cm/rdmacm.hpp"

namespace weft::cm {

struct IpoibInterface {
  std::string name;
  std::vector<SocketAddress> addresses;  ///< IPv4 first: an IPv6 address may still be tentative.
};

/// The interface of `port` and its partition among `interfaces`, if it is ready for joins.
/// Otherwise the error says what to bring up.
Result<IpoibInterface> find_ipoib_interface(const ifaddrs* interfaces, const std::string& port_name,
                                            const verbs::Gid& port_gid, std::uint16_t pkey);

/// The same among this host's interfaces.
Result<IpoibInterface> find_ipoib_interface(const verbs::Port& port);

}  // namespace weft::cm
