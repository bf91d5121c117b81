// The part of librdmacm that joins multicast groups. One mutex guards all of it.
#pragma once

#include <rdma/rdma_cma.h>

#include <set>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {

inline constexpr std::uint32_t ipoib_qkey = 0x0B1B;

struct Membership {
  sockaddr_storage address;
  ibv_gid group;
  Claim* claim;  ///< Null if the join failed.
  void* context;
  bool send_only;
  bool is_lost;
  std::optional<std::uint16_t> attached_lid;
};

struct Identifier : rdma_cm_id {
  const Port* port;
  std::vector<Membership> memberships;
  bool has_interface;  ///< False if it was bound by GID.
  bool owns_completion_queues;
  std::uint32_t unacknowledged_events;

  std::uint32_t qkey() const { return ps == RDMA_PS_IPOIB ? ipoib_qkey : RDMA_UDP_QKEY; }
};

struct EventChannel : rdma_event_channel {
  EventQueue<rdma_cm_event> events;
};

std::mutex& cm_mutex();
/// All of the process's.
std::set<Identifier*>& identifiers();
/// Whether the port is on a node that the process stands on.
bool is_local(const Port& port);

/// Queues the event. For an id without a channel, returns what its synchronous call does.
int report_event(Identifier& identifier, const rdma_cm_event& event);

/// Attaches the id's QP, if it has one, as the program takes the event of a join.
void attach_on_join(Identifier& identifier, rdma_cm_event& event);
void leave_group(Identifier& identifier, Membership& membership);

/// The context and the protection domain that all ids on a device share. Null with errno set.
ibv_context* shared_context(std::uint32_t device);
ibv_pd* shared_protection_domain(std::uint32_t device);

std::size_t address_size(const sockaddr& address);
/// An IPv4 address takes the last four bytes.
ibv_gid address_bytes(const sockaddr& address);
inline bool is_wildcard(const sockaddr& address) { return same_gid(address_bytes(address), {}); }

}  // namespace weft::soft
