// SPDX-License-Identifier: MIT OR GPL-2.0
// What an HCA says about itself and its one port.
#include "simib.h"

enum { MAX_OBJECTS = 1 << 16, MAX_READS = 16 };

static int query_device(struct ib_device* device, struct ib_device_attr* attributes,
                        struct ib_udata* user) {
  *attributes = (struct ib_device_attr){.sys_image_guid = device->node_guid,
                                        .max_mr_size = U64_MAX,
                                        .page_size_cap = PAGE_SIZE,
                                        .max_qp = MAX_OBJECTS,
                                        .max_qp_wr = MAX_QUEUE_DEPTH,
                                        .device_cap_flags = IB_DEVICE_PORT_ACTIVE_EVENT |
                                                            IB_DEVICE_SYS_IMAGE_GUID |
                                                            IB_DEVICE_RC_RNR_NAK_GEN,
                                        .max_send_sge = MAX_SEGMENTS,
                                        .max_recv_sge = MAX_SEGMENTS,
                                        .max_sge_rd = MAX_SEGMENTS,
                                        .max_cq = MAX_OBJECTS,
                                        .max_cqe = MAX_COMPLETIONS,
                                        .max_mr = MAX_OBJECTS,
                                        .max_pd = MAX_OBJECTS,
                                        .max_qp_rd_atom = MAX_READS,
                                        .max_res_rd_atom = MAX_OBJECTS,
                                        .max_qp_init_rd_atom = MAX_READS,
                                        .max_mcast_grp = LID_TABLE_LENGTH,
                                        .max_mcast_qp_attach = 64,
                                        .max_total_mcast_qp_attach = MAX_OBJECTS,
                                        .max_ah = MAX_OBJECTS,
                                        .max_srq = MAX_OBJECTS,
                                        .max_srq_wr = MAX_QUEUE_DEPTH,
                                        .max_srq_sge = MAX_SEGMENTS,
                                        .max_pkeys = PKEY_TABLE_LENGTH,
                                        .local_ca_ack_delay = 15};
  return 0;
}

static int query_port(struct ib_device* device, u32 number, struct ib_port_attr* attributes) {
  const struct port* port = &OWNER(hca, device)->port;

  attributes->subnet_prefix = be64_to_cpu(port->info.gid_prefix);
  attributes->state = port_state(port);
  attributes->phys_state = port->info.portphysstate_linkdown >> 4;
  attributes->lid = port_lid(port);
  attributes->sm_lid = be16_to_cpu(port->info.sm_lid);
  attributes->sm_sl = port->info.neighbormtu_mastersmsl & 0xf;
  attributes->max_mtu = port_largest_mtu(port);
  attributes->active_mtu = port_mtu(port);
  attributes->gid_tbl_len = 1;
  attributes->pkey_tbl_len = PKEY_TABLE_LENGTH;
  attributes->max_msg_sz = 1 << 30;
  attributes->max_vl_num = 1;
  attributes->port_cap_flags = be32_to_cpu(port->info.cap_mask);
  attributes->subnet_timeout = port->info.clientrereg_resv_subnetto & 0x1f;
  attributes->active_width = port->info.link_width_active;
  attributes->active_speed = port->info.linkspeedactive_enabled >> 4;
  return 0;
}

// A subnet manager marks its port here.
static int modify_port(struct ib_device* device, u32 number, int mask,
                       struct ib_port_modify* change) {
  struct ib_port_info* info = &OWNER(hca, device)->port.info;
  const unsigned long interrupts = lock_fabric();

  info->cap_mask |= cpu_to_be32(change->set_port_cap_mask);
  info->cap_mask &= ~cpu_to_be32(change->clr_port_cap_mask);
  unlock_fabric(interrupts);
  return 0;
}

static int describe_port(struct ib_device* device, u32 number, struct ib_port_immutable* port) {
  *port = (struct ib_port_immutable){.pkey_tbl_len = PKEY_TABLE_LENGTH,
                                     .gid_tbl_len = 1,
                                     .core_cap_flags = RDMA_CORE_PORT_IBA_IB,
                                     .max_mad_size = IB_MGMT_MAD_SIZE};
  return 0;
}

static int query_gid(struct ib_device* device, u32 number, int index, union ib_gid* gid) {
  const struct hca* hca = OWNER(hca, device);

  gid->global.subnet_prefix = hca->port.info.gid_prefix;
  gid->global.interface_id = port_guid(hca->index);
  return 0;
}

static int query_pkey(struct ib_device* device, u32 number, u16 index, u16* pkey) {
  if (index >= PKEY_TABLE_LENGTH) return -EINVAL;
  *pkey = pkey_at(OWNER(hca, device), index);
  return 0;
}

// Contexts and protection domains hold nothing beyond what the kernel keeps.
static int open_context(struct ib_ucontext* context, struct ib_udata* user) { return 0; }
static void close_context(struct ib_ucontext* context) {}
static int allocate_or_free_domain(struct ib_pd* domain, struct ib_udata* user) { return 0; }

const struct ib_device_ops device_operations = {.owner = THIS_MODULE,
                                                .driver_id = RDMA_DRIVER_RXE,
                                                .uverbs_abi_ver = 2,
                                                .query_device = query_device,
                                                .query_port = query_port,
                                                .modify_port = modify_port,
                                                .get_port_immutable = describe_port,
                                                .query_gid = query_gid,
                                                .query_pkey = query_pkey,
                                                .alloc_ucontext = open_context,
                                                .dealloc_ucontext = close_context,
                                                .alloc_pd = allocate_or_free_domain,
                                                .dealloc_pd = allocate_or_free_domain,
                                                INIT_RDMA_OBJ_SIZE(ib_pd, protection_domain, ib),
                                                INIT_RDMA_OBJ_SIZE(ib_ucontext, context, ib)};
