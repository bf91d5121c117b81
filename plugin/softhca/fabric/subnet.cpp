#include "plugin/softhca/fabric/subnet.hpp"

#include <algorithm>

#include "plugin/softhca/fabric/responder.hpp"

namespace weft::soft {
namespace {

constexpr std::uint16_t broadcast_group_gigabits = 10;
/// On a real kernel it takes a second or two.
constexpr Nanoseconds ipoib_recovery = 200'000 * microsecond;

void end_memberships(Port& port) {
  if (port.ethernet) return;
  const FabricLock lock;
  port.ipoib_back_at = now() + ipoib_recovery;
  ++port.registration;
  ++fabric().claims_version;
}

void tell_of(const Port& port, ibv_event_type type) {
  tell_everyone({type, port.device, port.number});
}

}  // namespace

bool has_ipoib_carrier(const Port& port) {
  return !port.ethernet && port.ipoib != Ipoib::absent && port.ipoib != Ipoib::down &&
         port.active && port.mtu >= fabric().configuration.broadcast_group_mtu;
}

bool has_joined_broadcast_group(const Port& port) {
  return has_ipoib_carrier(port) && now() >= port.ipoib_back_at;
}

bool is_membership(const Claim& claim) {
  return (claim.kind == ClaimKind::join || claim.kind == ClaimKind::send_join) &&
         claim.registration == fabric().ports[claim.place].registration;
}

const char* admit_to_group(Claim& join, bool in_ipoib_space) {
  const Port& port = fabric().ports[join.place];
  join.registration = port.registration;
  if (port.ethernet) return nullptr;
  const Claim* member =
      std::find_if(fabric().claims.begin(), fabric().claims.end(), [&](const Claim& other) {
        return is_membership(other) && same_gid(other.group, join.group);
      });
  if (member == fabric().claims.end()) {
    join.gigabits = in_ipoib_space ? broadcast_group_gigabits : port.gigabits;
    join.mtu = in_ipoib_space ? fabric().configuration.broadcast_group_mtu : port.mtu;
    return nullptr;
  }
  join.gigabits = member->gigabits;
  join.mtu = member->mtu;
  if (member->number != join.number) return "the group exists with another qkey";
  if (port.gigabits < join.gigabits) return "the group's rate is above the port's";
  return port.mtu < join.mtu ? "the group's MTU is above the port's" : nullptr;
}

void set_port_active(Port& port, bool active) {
  if (port.active.exchange(active) == active) return;
  end_memberships(port);
  tell_of(port, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void change_lid(Port& port) {
  ++port.lid_changes;
  end_memberships(port);
  tell_of(port, IBV_EVENT_LID_CHANGE);
}

void change_gid(Port& port) {
  ++port.gid_changes;
  tell_of(port, IBV_EVENT_GID_CHANGE);
}

void change_pkey(Port& port) {
  ++port.pkey_changes;
  // A QP holds an index, so it follows the table.
  for (QueueRecord& record : fabric().devices[port.device].records()) {
    if (record.number != 0 && record.port == port.index) record.pkey = port.pkey(record.pkey_index);
  }
  end_memberships(port);
  tell_of(port, IBV_EVENT_PKEY_CHANGE);
}

bool restart_subnet_manager() {
  auto& ports = fabric().ports;
  if (std::all_of(ports.begin(), ports.end(), [](const Port& port) { return port.ethernet; })) {
    return false;
  }
  for (Port& port : ports) end_memberships(port);
  ++fabric().manager_restarts;
  for (const Port& port : ports) {
    if (!port.ethernet) tell_of(port, IBV_EVENT_CLIENT_REREGISTER);
  }
  return true;
}

void tell_everyone(const AsyncEvent& event) {
  for (Process& process : fabric().processes) {
    const ProcessLock lock(process);
    raise_event(process, event);
  }
}

}  // namespace weft::soft
