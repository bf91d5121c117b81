// SPDX-License-Identifier: MIT OR GPL-2.0
// The switch forwards by the tables that the subnet manager has written, and by nothing else.
#include "simib.h"

int switch_port_for(u16 lid) {
  return lid < LID_TABLE_LENGTH ? fabric.network_switch.unicast_ports[lid] : U8_MAX;
}

void switch_transmit(int port, struct packet* packet) {
  const bool is_smp = packet->destination_qp == IB_QPT_SMI;
  struct hca* hca;

  if (port < 1 || port > fabric.hca_count) return;
  hca = fabric.hcas[port - 1];
  if (port_state(&hca->port) < (is_smp ? IB_PORT_INIT : IB_PORT_ARMED)) return;
  if (packet->length > ib_mtu_enum_to_int(port_mtu(&fabric.network_switch.ports[port]))) return;
  receive_packet(hca, packet);
}

// The kernel moves the hop pointer for an HCA, but a switch moves its own.
static void forward_directed_route(int arrival_port, struct packet* packet) {
  struct ib_smp* smp = (struct ib_smp*)packet->payload;

  if (smp->hop_ptr < 1 || smp->hop_ptr > smp->hop_cnt || smp->hop_cnt >= IB_SMP_MAX_PATH_HOPS) {
    return;
  }
  if (ib_get_smp_direction(smp)) return switch_transmit(smp->return_path[--smp->hop_ptr], packet);
  smp->return_path[smp->hop_ptr] = arrival_port;
  if (smp->hop_ptr < smp->hop_cnt) {
    return switch_transmit(smp->initial_path[++smp->hop_ptr], packet);
  }
  if (!is_smp_request(smp)) return;
  answer_smp(NULL, arrival_port, smp);
  switch_transmit(arrival_port, packet);
}

static void forward_multicast(int arrival_port, struct packet* packet) {
  const unsigned entry = packet->destination_lid - FIRST_MULTICAST_LID;
  const u16 mask =
      entry < LID_TABLE_LENGTH ? be16_to_cpu(fabric.network_switch.multicast_masks[entry]) : 0;

  for (int port = 1; port <= fabric.hca_count; ++port) {
    if (port != arrival_port && mask & BIT(port)) switch_transmit(port, packet);
  }
}

void switch_receive(int arrival_port, struct packet* packet) {
  const bool is_smp = packet->destination_qp == IB_QPT_SMI;
  struct ib_smp* smp = (struct ib_smp*)packet->payload;

  if (is_smp && packet->destination_lid == PERMISSIVE_LID) {
    return forward_directed_route(arrival_port, packet);
  }
  if (is_multicast_lid(packet->destination_lid)) return forward_multicast(arrival_port, packet);
  if (packet->destination_lid == port_lid(&fabric.network_switch.ports[0])) {
    if (!is_smp || !is_smp_request(smp)) return;
    answer_smp(NULL, arrival_port, smp);
    swap(packet->source_lid, packet->destination_lid);
  }
  switch_transmit(switch_port_for(packet->destination_lid), packet);
}
