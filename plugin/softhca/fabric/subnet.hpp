// What a subnet manager does to ports, and the rules of its multicast groups. They are those of
// Linux and OpenSM; tests/softhca/conformance holds the two to the same results.
#pragma once

#include "plugin/softhca/fabric/fabric.hpp"

namespace weft::soft {

/// Whether the port's IPoIB interface is in its broadcast group, which every join needs.
bool has_joined_broadcast_group(const Port& port);
/// Whether the interface has a carrier. It keeps that while it joins again after a reregistration.
bool has_ipoib_carrier(const Port& port);

/// Whether a claim is a join that its port has not lost since.
bool is_membership(const Claim& claim);

/// Gives `join` the rate and MTU of its group, which it founds if need be. Returns null, or why
/// the subnet administrator refuses. Needs the fabric's lock.
const char* admit_to_group(Claim& join, bool in_ipoib_space);

// These raise the port's event in every process.
void set_port_active(Port& port, bool active);
void change_lid(Port& port);
/// The subnet prefix on InfiniBand, and the IPv4 address on RoCE.
void change_gid(Port& port);
/// Moves the port to a partition of its own.
void change_pkey(Port& port);
/// All InfiniBand ports must register again, and groups get other LIDs. False if there are none.
bool restart_subnet_manager();

void tell_everyone(const AsyncEvent& event);

}  // namespace weft::soft
