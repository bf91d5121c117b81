// SPDX-License-Identifier: MIT OR GPL-2.0
// The subnet management agents of the HCAs and the switch, and the cables between them.
#include <asm/unaligned.h>

#include "simib.h"

enum {
  SWITCH_NODE = 0xfe,
  // Offsets into SwitchInfo, and the flag in its state byte.
  SWITCH_UNICAST_CAPACITY = 0,
  SWITCH_MULTICAST_CAPACITY = 4,
  SWITCH_SETTINGS = 6,
  SWITCH_STATE = 11,
  PORT_STATE_CHANGED = 0x04,
  // PortInfo's physical state, above the default for a link that is down.
  LINK_UP = 0x52,
  LINK_POLLING = 0x22,
  CLIENT_REREGISTER = 0x80,
  LINK_STATE_TRAP = 128,
};

static void raise_port_event(struct hca* hca, enum ib_event_type type) {
  if (hca) ib_dispatch_event(&(struct ib_event){&hca->ib, .element.port_num = 1, .event = type});
}

static void set_port_state(struct port* port, enum ib_port_state state) {
  port->info.linkspeed_portstate = (port->info.linkspeed_portstate & 0xf0) | state;
}

void initialise_port(struct port* port, enum ib_mtu mtu, u8 width, u8 speed, u32 capabilities) {
  const u8 speeds_up_to_own = 2 * speed - 1;

  port->info = (struct ib_port_info){.gid_prefix = cpu_to_be64(0xfe80ULL << 48),
                                     .cap_mask = cpu_to_be32(capabilities),
                                     .link_width_enabled = width | IB_WIDTH_1X,
                                     .link_width_supported = width | IB_WIDTH_1X,
                                     .link_width_active = width,
                                     .linkspeed_portstate = speeds_up_to_own << 4 | IB_PORT_INIT,
                                     .portphysstate_linkdown = LINK_UP,
                                     .linkspeedactive_enabled = speed << 4 | speeds_up_to_own,
                                     .neighbormtu_mastersmsl = IB_MTU_256 << 4,
                                     .vlcap_inittype = 1 << 4,
                                     .inittypereply_mtucap = mtu,
                                     .operationalvl_pei_peo_fpi_fpo = 1 << 4,
                                     .guid_cap = 1,
                                     .resv_resptimevalue = 18};
  port->pkeys[0] = cpu_to_be16(IB_DEFAULT_PKEY_FULL);
}

void initialise_switch(void) {
  struct network_switch* self = &fabric.network_switch;

  memset(self->unicast_ports, U8_MAX, sizeof(self->unicast_ports));
  put_unaligned_be16(LID_TABLE_LENGTH, self->info + SWITCH_UNICAST_CAPACITY);
  put_unaligned_be16(LID_TABLE_LENGTH, self->info + SWITCH_MULTICAST_CAPACITY);
  self->info[SWITCH_STATE] = PORT_STATE_CHANGED;
  initialise_port(&self->ports[0], IB_MTU_4096, IB_WIDTH_4X, IB_SPEED_QDR,
                  IB_PORT_TRAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP);
  set_port_state(&self->ports[0], IB_PORT_ACTIVE);
}

static void retrain_link(int hca_index, bool is_plugged) {
  struct hca* hca = fabric.hcas[hca_index];
  struct port* ends[] = {&hca->port, &fabric.network_switch.ports[hca_index + 1]};

  if (port_state(&hca->port) == IB_PORT_ACTIVE) raise_port_event(hca, IB_EVENT_PORT_ERR);
  for (int end = 0; end < ARRAY_SIZE(ends); ++end) {
    set_port_state(ends[end], is_plugged ? IB_PORT_INIT : IB_PORT_DOWN);
    ends[end]->info.portphysstate_linkdown = is_plugged ? LINK_UP : LINK_POLLING;
  }
  fabric.network_switch.info[SWITCH_STATE] |= PORT_STATE_CHANGED;
}

static void send_link_state_trap(void) {
  const struct port* own = &fabric.network_switch.ports[0];
  struct packet* packet = memset(&fabric.packet, 0, sizeof(fabric.packet));
  struct ib_smp* smp = (struct ib_smp*)packet->payload;
  struct ib_mad_notice_attr* notice = (struct ib_mad_notice_attr*)smp->data;
  static u32 transactions;

  packet->length = sizeof(*smp);
  packet->source_lid = port_lid(own);
  packet->destination_lid = be16_to_cpu(own->info.sm_lid);
  smp->base_version = smp->class_version = 1;
  smp->mgmt_class = IB_MGMT_CLASS_SUBN_LID_ROUTED;
  smp->method = IB_MGMT_METHOD_TRAP;
  smp->tid = cpu_to_be64(++transactions);
  smp->attr_id = IB_SMP_ATTR_NOTICE;
  notice->generic_type = 0x80 | IB_NOTICE_TYPE_URGENT;
  notice->prod_type_lsb = IB_NOTICE_PROD_SWITCH;
  notice->trap_num = cpu_to_be16(LINK_STATE_TRAP);
  notice->issuer_lid = own->info.lid;
  put_unaligned(own->info.lid, (__be16*)notice->details.raw_data.details);
  switch_transmit(switch_port_for(packet->destination_lid), packet);
}

void set_cable(int hca_index, bool is_plugged) {
  retrain_link(hca_index, is_plugged);
  send_link_state_trap();
}

static void take_port_settings(struct hca* hca, struct ib_port_info* own,
                               const struct ib_port_info* given) {
  const struct ib_port_info old = *own;

  own->mkey = given->mkey;
  own->gid_prefix = given->gid_prefix;
  own->lid = given->lid;
  own->sm_lid = given->sm_lid;
  own->mkey_lease_period = given->mkey_lease_period;
  own->mkeyprot_resv_lmc = given->mkeyprot_resv_lmc;
  own->neighbormtu_mastersmsl = given->neighbormtu_mastersmsl;
  own->vl_high_limit = given->vl_high_limit;
  own->vlstallcnt_hoqlife = given->vlstallcnt_hoqlife;
  own->operationalvl_pei_peo_fpi_fpo = given->operationalvl_pei_peo_fpi_fpo;
  own->clientrereg_resv_subnetto = given->clientrereg_resv_subnetto & 0x1f;
  own->localphyerrors_overrunerrors = given->localphyerrors_overrunerrors;
  if (old.gid_prefix != own->gid_prefix) raise_port_event(hca, IB_EVENT_GID_CHANGE);
  if (old.lid != own->lid) raise_port_event(hca, IB_EVENT_LID_CHANGE);
  if (old.sm_lid != own->sm_lid) raise_port_event(hca, IB_EVENT_SM_CHANGE);
  if (given->clientrereg_resv_subnetto & CLIENT_REREGISTER) {
    raise_port_event(hca, IB_EVENT_CLIENT_REREGISTER);
  }
}

/// `link` is the index of the HCA whose cable the port is on, or -1.
static u16 set_port_info(struct hca* hca, struct port* port, int link,
                         const struct ib_port_info* given) {
  const enum ib_port_state wanted = given->linkspeed_portstate & 0xf;
  const bool advances = wanted > IB_PORT_DOWN && wanted != port_state(port);

  if (advances && wanted != port_state(port) + 1) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  take_port_settings(hca, &port->info, given);
  if (wanted == IB_PORT_DOWN && link >= 0 && port_state(port) != IB_PORT_DOWN) {
    retrain_link(link, true);
  }
  if (advances) set_port_state(port, wanted);
  if (advances && wanted == IB_PORT_ACTIVE) raise_port_event(hca, IB_EVENT_PORT_ACTIVE);
  return 0;
}

static u16 answer_port_info(struct hca* hca, int arrival_port, struct ib_smp* smp) {
  const int number = be32_to_cpu(smp->attr_mod) & 0xff;
  struct port* port;
  u16 status = 0;

  if (number > (hca ? 1 : fabric.hca_count)) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  port = hca ? &hca->port : &fabric.network_switch.ports[number];
  if (smp->method == IB_MGMT_METHOD_SET) {
    status = set_port_info(hca, port, hca ? hca->index : number - 1, (void*)smp->data);
  }
  port->info.local_port_num = arrival_port;
  memcpy(smp->data, &port->info, sizeof(port->info));
  return status;
}

static u16 answer_node_info(struct hca* hca, int arrival_port, struct ib_smp* smp) {
  const int node = hca ? hca->index : SWITCH_NODE;

  *(struct ib_node_info*)smp->data =
      (struct ib_node_info){.base_version = 1,
                            .class_version = 1,
                            .node_type = hca ? RDMA_NODE_IB_CA : RDMA_NODE_IB_SWITCH,
                            .num_ports = hca ? 1 : fabric.hca_count,
                            .sys_guid = node_guid(node),
                            .node_guid = node_guid(node),
                            .port_guid = hca ? port_guid(node) : node_guid(node),
                            .partition_cap = cpu_to_be16(PKEY_TABLE_LENGTH),
                            .local_port_num = arrival_port};
  return 0;
}

static u16 answer_table_block(struct ib_smp* smp, void* table, size_t size, u32 block) {
  if (block >= size / IB_SMP_DATA_SIZE) return IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE;
  table += block * IB_SMP_DATA_SIZE;
  if (smp->method == IB_MGMT_METHOD_SET) memcpy(table, smp->data, IB_SMP_DATA_SIZE);
  memcpy(smp->data, table, IB_SMP_DATA_SIZE);
  return 0;
}

static u16 answer_pkey_table(struct hca* hca, struct ib_smp* smp) {
  struct port* port = hca ? &hca->port : &fabric.network_switch.ports[0];
  const bool changes =
      smp->method == IB_MGMT_METHOD_SET && memcmp(port->pkeys, smp->data, sizeof(port->pkeys));
  const u16 status = answer_table_block(smp, port->pkeys, sizeof(port->pkeys),
                                        be32_to_cpu(smp->attr_mod) & 0xffff);

  if (changes && !status) raise_port_event(hca, IB_EVENT_PKEY_CHANGE);
  return status;
}

static u16 answer_switch_attribute(struct ib_smp* smp) {
  struct network_switch* self = &fabric.network_switch;
  const u32 block = be32_to_cpu(smp->attr_mod);

  switch (smp->attr_id) {
    case IB_SMP_ATTR_SWITCH_INFO:
      if (smp->method == IB_MGMT_METHOD_SET) {
        const u8 given = smp->data[SWITCH_STATE];

        memcpy(self->info + SWITCH_SETTINGS, smp->data + SWITCH_SETTINGS,
               SWITCH_STATE - SWITCH_SETTINGS);
        // Writing the flag clears it.
        self->info[SWITCH_STATE] =
            (given & 0xf8) | (self->info[SWITCH_STATE] & ~given & PORT_STATE_CHANGED);
      }
      memcpy(smp->data, self->info, sizeof(self->info));
      return 0;
    case IB_SMP_ATTR_LINEAR_FORWARD_TABLE:
      return answer_table_block(smp, self->unicast_ports, sizeof(self->unicast_ports), block);
    case IB_SMP_ATTR_MCAST_FORWARD_TABLE:
      return answer_table_block(smp, self->multicast_masks, sizeof(self->multicast_masks), block);
    default:
      return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

static u16 answer_attribute(struct hca* hca, int arrival_port, struct ib_smp* smp) {
  switch (smp->attr_id) {
    case IB_SMP_ATTR_NODE_DESC:
      strscpy_pad(smp->data, hca ? hca->ib.node_desc : "simib switch", sizeof(smp->data));
      return 0;
    case IB_SMP_ATTR_NODE_INFO:
      return answer_node_info(hca, arrival_port, smp);
    case IB_SMP_ATTR_GUID_INFO:
      memset(smp->data, 0, sizeof(smp->data));
      if (!smp->attr_mod) {
        put_unaligned(hca ? port_guid(hca->index) : node_guid(SWITCH_NODE), (__be64*)smp->data);
      }
      return 0;
    case IB_SMP_ATTR_PORT_INFO:
      return answer_port_info(hca, arrival_port, smp);
    case IB_SMP_ATTR_PKEY_TABLE:
      return answer_pkey_table(hca, smp);
    case IB_SMP_ATTR_SL_TO_VL_TABLE:
    case IB_SMP_ATTR_VL_ARB_TABLE:
      return 0;  // There is one virtual lane, so these are only echoed.
    default:
      return hca ? IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB : answer_switch_attribute(smp);
  }
}

void answer_smp(struct hca* hca, int arrival_port, struct ib_smp* smp) {
  if (smp->method == IB_MGMT_METHOD_GET) memset(smp->data, 0, sizeof(smp->data));
  smp->status = cpu_to_be16(answer_attribute(hca, arrival_port, smp));
  smp->method = IB_MGMT_METHOD_GET_RESP;
  if (smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE) smp->status |= IB_SMP_DIRECTION;
}

// What is not answered here goes on to the subnet manager or another agent.
static int process_mad(struct ib_device* device, int flags, u32 port, const struct ib_wc* arrival,
                       const struct ib_grh* grh, const struct ib_mad* request,
                       struct ib_mad* response, size_t* size, u16* pkey_index) {
  const struct ib_smp* smp = (const struct ib_smp*)request;
  unsigned long interrupts;

  if ((smp->mgmt_class != IB_MGMT_CLASS_SUBN_LID_ROUTED &&
       smp->mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE) ||
      !is_smp_request(smp) || smp->attr_id == IB_SMP_ATTR_SM_INFO) {
    return IB_MAD_RESULT_SUCCESS;
  }
  *response = *request;
  interrupts = lock_fabric();
  answer_smp(OWNER(hca, device), 1, (struct ib_smp*)response);
  unlock_fabric(interrupts);
  return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}

const struct ib_device_ops management_operations = {.process_mad = process_mad};
