// SPDX-License-Identifier: MIT OR GPL-2.0
// UD: address handles, multicast attachments, and packets as they leave and reach an HCA.
#include "simib.h"

enum { NEXT_HEADER_TRANSPORT = 0x1b, TRANSPORT_HEADERS_AND_CRC = 24 };

struct attachment {
  struct list_head link;
  union ib_gid group;
  struct queue_pair* queue_pair;
};

/// The index of the pkey under which `receiver` takes the packet, or -1. QP 1 is in every
/// partition, and QP 0 outside of them.
static int accepting_pkey_index(const struct queue_pair* receiver, const struct packet* packet) {
  const int own = receiver->attributes.pkey_index;

  if (packet->destination_qp == IB_QPT_SMI) return 0;
  if (packet->qkey != receiver->attributes.qkey) return -1;
  for (int index = 0; index < PKEY_TABLE_LENGTH; ++index) {
    if (index != own && packet->destination_qp != IB_QPT_GSI) continue;
    if (pkeys_match(packet->pkey, pkey_at(receiver->hca, index))) return index;
  }
  return -1;
}

static bool deliver_datagram(struct queue_pair* receiver, struct packet* packet) {
  struct ib_wc arrival = {
      .opcode = IB_WC_RECV,
      .byte_len = GRH_SIZE + packet->length,
      .ex.imm_data = packet->immediate,
      .src_qp = packet->source_qp,
      .slid = packet->source_lid,
      .wc_flags = (packet->has_grh ? IB_WC_GRH : 0) | (packet->has_immediate ? IB_WC_WITH_IMM : 0),
      .sl = packet->service_level};
  int pkey_index, error;

  if (!can_receive(receiver) || receiver->ib.qp_type == IB_QPT_RC) return false;
  pkey_index = accepting_pkey_index(receiver, packet);
  if (pkey_index < 0 || !next_receive(receiver)) return false;
  arrival.pkey_index = pkey_index;
  error = scatter(receiver, GRH_SIZE, packet->payload, packet->length);
  if (!error && packet->has_grh) error = scatter(receiver, 0, &packet->grh, GRH_SIZE);
  finish_receive(receiver, &arrival, error, packet->solicited);
  return !error;
}

void receive_packet(struct hca* hca, struct packet* packet) {
  const struct attachment* attachment;

  if (!is_multicast_lid(packet->destination_lid)) {
    if (packet->destination_lid == port_lid(&hca->port) || packet->destination_qp == IB_QPT_SMI) {
      deliver_datagram(find_queue_pair(hca, packet->destination_qp), packet);
    }
    return;
  }
  if (!packet->has_grh || packet->destination_qp != IB_MULTICAST_QPN) return;
  list_for_each_entry(attachment, &hca->attachments, link) {
    if (memcmp(&attachment->group, &packet->grh.dgid, sizeof(attachment->group))) continue;
    if (deliver_datagram(attachment->queue_pair, packet) && attachment->queue_pair->is_users &&
        packet->source_lid != port_lid(&hca->port)) {
      ++fabric.multicast_received[hca->index];
    }
  }
}

static void write_headers(struct packet* packet, const struct queue_pair* sender,
                          const struct rxe_send_wr* request, const struct rdma_ah_attr* path) {
  const struct hca* hca = sender->hca;
  const u32 number = sender->ib.qp_num;
  const bool wants_own_qkey = request->wr.ud.remote_qkey >> 31;

  packet->destination_lid = rdma_ah_get_dlid(path);
  packet->source_lid = number == IB_QPT_SMI && packet->destination_lid == PERMISSIVE_LID
                           ? PERMISSIVE_LID
                           : port_lid(&hca->port);
  packet->service_level = path->sl;
  packet->source_qp = number;
  packet->destination_qp = request->wr.ud.remote_qpn;
  packet->qkey = wants_own_qkey ? sender->attributes.qkey : request->wr.ud.remote_qkey;
  packet->pkey = pkey_at(
      hca, number == IB_QPT_GSI ? request->wr.ud.pkey_index : sender->attributes.pkey_index);
  packet->has_immediate = request->opcode == IB_WR_SEND_WITH_IMM;
  packet->immediate = request->ex.imm_data;
  packet->solicited = request->send_flags & IB_SEND_SOLICITED;
  packet->has_grh = path->ah_flags & IB_AH_GRH;
  packet->grh = (struct ib_grh){
      .version_tclass_flow =
          cpu_to_be32(6 << 28 | path->grh.traffic_class << 20 | path->grh.flow_label),
      .paylen = cpu_to_be16(ALIGN(packet->length, 4) + TRANSPORT_HEADERS_AND_CRC +
                            4 * packet->has_immediate),
      .next_hdr = NEXT_HEADER_TRANSPORT,
      .hop_limit = path->grh.hop_limit,
      .sgid.global = {hca->port.info.gid_prefix, port_guid(hca->index)},
      .dgid = path->grh.dgid};
}

int send_datagram(struct queue_pair* sender, const struct rxe_send_wqe* request) {
  const struct address_handle* handle = idr_find(&fabric.address_handles, request->wr.wr.ud.ah_num);
  const bool is_smp = sender->ib.qp_num == IB_QPT_SMI;
  struct packet* packet = &fabric.packet;
  struct hca* hca = sender->hca;
  bool is_for_own_port;

  if (!handle) return IB_WC_LOC_QP_OP_ERR;
  packet->length = request->dma.length;
  if (packet->length > ib_mtu_enum_to_int(port_largest_mtu(&hca->port))) return IB_WC_LOC_LEN_ERR;
  if (gather(sender, request, 0, packet->payload, packet->length)) return IB_WC_LOC_PROT_ERR;
  write_headers(packet, sender, &request->wr, &handle->path);
  if (is_smp != (packet->destination_qp == IB_QPT_SMI) ||
      port_state(&hca->port) < (is_smp ? IB_PORT_INIT : IB_PORT_ACTIVE)) {
    return IB_WC_SUCCESS;
  }
  is_for_own_port = packet->destination_lid == port_lid(&hca->port);
  if (is_for_own_port || is_multicast_lid(packet->destination_lid)) receive_packet(hca, packet);
  if (!is_for_own_port) switch_receive(hca->index + 1, packet);
  return IB_WC_SUCCESS;
}

static struct attachment* find_attachment(struct queue_pair* queue_pair, union ib_gid* group) {
  struct attachment* attachment;

  list_for_each_entry(attachment, &queue_pair->hca->attachments, link) {
    if (attachment->queue_pair == queue_pair &&
        !memcmp(&attachment->group, group, sizeof(*group))) {
      return attachment;
    }
  }
  return NULL;
}

// As on ConnectX, the GID alone steers packets to queue pairs.
static int attach_to_group(struct ib_qp* verbs, union ib_gid* group, u16 lid) {
  struct attachment* attachment = kmalloc(sizeof(*attachment), GFP_KERNEL);
  struct queue_pair* queue_pair = OWNER(queue_pair, verbs);
  unsigned long interrupts;

  if (!attachment) return -ENOMEM;
  *attachment = (struct attachment){.group = *group, .queue_pair = queue_pair};
  interrupts = lock_fabric();
  if (find_attachment(queue_pair, group)) {
    kfree(attachment);
  } else {
    list_add_tail(&attachment->link, &queue_pair->hca->attachments);
  }
  unlock_fabric(interrupts);
  return 0;
}

static int detach_from_group(struct ib_qp* verbs, union ib_gid* group, u16 lid) {
  const unsigned long interrupts = lock_fabric();
  struct attachment* attachment = find_attachment(OWNER(queue_pair, verbs), group);
  const int error = attachment ? 0 : -EINVAL;

  if (attachment) list_del(&attachment->link);
  unlock_fabric(interrupts);
  kfree(attachment);
  return error;
}

// With a number of 0 the provider would take the handle for an Ethernet one.
static int create_address_handle(struct ib_ah* verbs, struct rdma_ah_init_attr* wanted,
                                 struct ib_udata* user) {
  struct address_handle* handle = OWNER(address_handle, verbs);
  struct rxe_create_ah_resp response = {};
  int error;

  handle->path = *wanted->ah_attr;
  handle->path.grh.sgid_attr = NULL;  // The reference is the caller's.
  handle->id = add_object(&fabric.address_handles, handle, 1);
  if (handle->id < 0) return handle->id;
  response.ah_num = handle->id;
  error = answer_user(user, &response, sizeof(response));
  if (error) remove_object(&fabric.address_handles, handle->id);
  return error;
}

static int query_address_handle(struct ib_ah* verbs, struct rdma_ah_attr* path) {
  *path = OWNER(address_handle, verbs)->path;
  return 0;
}

static int destroy_address_handle(struct ib_ah* verbs, u32 flags) {
  remove_object(&fabric.address_handles, OWNER(address_handle, verbs)->id);
  return 0;
}

const struct ib_device_ops datagram_operations = {.create_ah = create_address_handle,
                                                  .create_user_ah = create_address_handle,
                                                  .query_ah = query_address_handle,
                                                  .destroy_ah = destroy_address_handle,
                                                  .attach_mcast = attach_to_group,
                                                  .detach_mcast = detach_from_group,
                                                  INIT_RDMA_OBJ_SIZE(ib_ah, address_handle, ib)};
