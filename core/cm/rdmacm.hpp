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
  /// AF_IB, with a port of the UDP space that the kernel chooses.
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

/// Binds an id of the UDP space to `port`; on InfiniBand that needs no IP address.
Result<> bind_to_port(rdma_cm_id* id, const verbs::Port& port);

/// Starts the MGIDs of Weft's own groups: transient, link-local, and the signature "WE".
inline constexpr std::uint64_t own_mgid_prefix = 0xFF125745;

/// How an id bound by bind_to_port names `group`. On InfiniBand an IP group becomes the MGID that
/// the kernel gives it in the UDP space; an MGID of Weft's own stays as it is.
SocketAddress group_on_port(const verbs::Gid& group, const verbs::Port& port);

/// One join of an id, left on destruction. The join's events carry a pointer to it.
class Join {
 public:
  /// `name` is the group as the caller knows it.
  static Result<std::unique_ptr<Join>> start(rdma_cm_id* id, const Address& name,
                                             const SocketAddress& group, bool send_only);
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join();

  const Address& name() const { return name_; }

 private:
  Join(const Address& name, const SocketAddress& group) : name_(name), group_(group) {}

  rdma_cm_id* id_ = nullptr;
  Address name_;
  SocketAddress group_;
};

/// "cannot `step` group on device: cause", with the remedy.
Failure join_failure(const rdma_cm_id* id, std::string_view step, const Address& group,
                     int error_number);

/// Sleeps until `descriptor` is readable or a signal comes. False once `deadline` has passed.
bool wait_readable(int descriptor, Time deadline);

}  // namespace weft::cm
