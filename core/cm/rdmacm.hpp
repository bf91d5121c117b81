#pragma once

// What the librdmacm engine and the broadcast's joins share.

#include <rdma/rdma_cma.h>
#include <sys/socket.h>

#include "core/base/clock.hpp"
#include "core/base/error.hpp"
#include "core/verbs/port.hpp"
#include "weft/cm_address.hpp"

namespace weft::cm {

using RdmacmChannel = verbs::Handle<rdma_event_channel, rdma_destroy_event_channel>;
using RdmacmId = verbs::Handle<rdma_cm_id, rdma_destroy_id>;
using RdmacmEvent = verbs::Handle<rdma_cm_event, rdma_ack_cm_event>;

/// A channel whose reads do not block.
Result<RdmacmChannel> open_rdmacm_channel();
/// Empty if no event is waiting.
RdmacmEvent next_rdmacm_event(rdma_event_channel* channel);

class SocketAddress {
 public:
  /// IPv4 for a GID of the form ::ffff:a.b.c.d, otherwise IPv6.
  static SocketAddress ip(const verbs::Gid& gid, std::uint16_t port = 0);
  /// Of an AF_INET or AF_INET6 address, with its scope.
  static SocketAddress copy_of(const sockaddr& address);
  /// AF_IB, for naming an MGID.
  static SocketAddress infiniband(const verbs::Gid& gid, std::uint16_t pkey);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }

 private:
  template <typename Family>
  explicit SocketAddress(const Family& address);

  sockaddr_storage storage_ = {};
  socklen_t size_ = 0;
};

/// The host and port of an AF_INET or AF_INET6 address.
Address address_of(const sockaddr* address);

/// Sleeps until `descriptor` is readable or a signal comes. False once `deadline` has passed.
bool wait_readable(int descriptor, Time deadline);

}  // namespace weft::cm
