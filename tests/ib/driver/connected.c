// SPDX-License-Identifier: MIT OR GPL-2.0
// RC: sends, reads and writes, each carried out whole. A message counts as one PSN.
#include "simib.h"

static bool is_plain_send(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM;
}

static bool carries_immediate(enum ib_wr_opcode opcode) {
  return opcode == IB_WR_SEND_WITH_IMM || opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static int remote_access_of(enum ib_wr_opcode opcode) {
  if (is_plain_send(opcode)) return 0;
  return opcode == IB_WR_RDMA_READ ? IB_ACCESS_REMOTE_READ : IB_ACCESS_REMOTE_WRITE;
}

/// The queue pair that would acknowledge a message of `length` bytes, or null.
static struct queue_pair* find_responder(const struct queue_pair* sender, u32 length) {
  const struct ib_qp_attr* ours = &sender->attributes;
  const struct port* near = &sender->hca->port;
  const u16 lid = rdma_ah_get_dlid(&ours->ah_attr);
  const int index = lid == port_lid(near) ? sender->hca->index : switch_port_for(lid) - 1;
  const u32 packet_length = min_t(u32, length, ib_mtu_enum_to_int(ours->path_mtu));
  const struct ib_qp_attr* theirs;
  struct queue_pair* responder;
  struct hca* far;

  if (index < 0 || index >= fabric.hca_count) return NULL;
  far = fabric.hcas[index];
  if (port_state(near) != IB_PORT_ACTIVE || port_state(&far->port) != IB_PORT_ACTIVE ||
      port_lid(&far->port) != lid ||
      packet_length > ib_mtu_enum_to_int(min(port_mtu(near), port_mtu(&far->port)))) {
    return NULL;
  }
  responder = find_queue_pair(far, ours->dest_qp_num);
  if (!can_receive(responder) || responder->ib.qp_type != IB_QPT_RC) return NULL;
  theirs = &responder->attributes;
  if (theirs->dest_qp_num != sender->ib.qp_num || theirs->rq_psn != ours->sq_psn ||
      rdma_ah_get_dlid(&theirs->ah_attr) != port_lid(near) ||
      !pkeys_match(pkey_at(sender->hca, ours->pkey_index), pkey_at(far, theirs->pkey_index))) {
    return NULL;
  }
  return responder;
}

/// Returns 0, IB_WC_LOC_PROT_ERR for the sender's own memory, or the responder's negative error.
static int move_payload(struct queue_pair* sender, struct queue_pair* responder,
                        const struct rxe_send_wqe* request) {
  const int access = remote_access_of(request->wr.opcode);
  const bool is_read = access == IB_ACCESS_REMOTE_READ;
  u8* bytes = fabric.packet.payload;

  if ((responder->attributes.qp_access_flags & access) != access) return -EACCES;
  for (u32 offset = 0; offset < request->dma.length; offset += LARGEST_MTU) {
    const u32 part = min_t(u32, request->dma.length - offset, LARGEST_MTU);
    int error;

    if (!is_read && gather(sender, request, offset, bytes, part)) return IB_WC_LOC_PROT_ERR;
    error = access ? copy_region(responder->ib.pd, request->wr.wr.rdma.rkey,
                                 request->wr.wr.rdma.remote_addr + offset, bytes, part, access)
                   : scatter(responder, offset, bytes, part);
    if (error) return error;
    if (is_read &&
        copy_segments(sender->ib.pd, &request->dma, offset, bytes, part, IB_ACCESS_LOCAL_WRITE)) {
      return IB_WC_LOC_PROT_ERR;
    }
  }
  return 0;
}

int send_connected(struct queue_pair* sender, const struct rxe_send_wqe* request) {
  const enum ib_wr_opcode opcode = request->wr.opcode;
  const bool takes_receive = is_plain_send(opcode) || carries_immediate(opcode);
  struct queue_pair* responder = find_responder(sender, request->dma.length);
  struct ib_wc arrival = {.opcode = is_plain_send(opcode) ? IB_WC_RECV : IB_WC_RECV_RDMA_WITH_IMM,
                          .byte_len = request->dma.length,
                          .ex.imm_data = request->wr.ex.imm_data,
                          .src_qp = sender->ib.qp_num,
                          .slid = port_lid(&sender->hca->port),
                          .wc_flags = carries_immediate(opcode) ? IB_WC_WITH_IMM : 0};
  int result;

  if (opcode > IB_WR_RDMA_READ) return IB_WC_LOC_QP_OP_ERR;
  if (!responder) return NO_ANSWER;
  if (responder->attributes.qp_state == IB_QPS_RTR && !responder->is_established) {
    responder->is_established = true;
    raise_queue_pair_event(responder, IB_EVENT_COMM_EST);
  }
  if (takes_receive && !next_receive(responder)) return RECEIVER_NOT_READY;
  result = move_payload(sender, responder, request);
  if (result > 0) return result;
  sender->attributes.sq_psn = (sender->attributes.sq_psn + 1) & 0xffffff;
  responder->attributes.rq_psn = sender->attributes.sq_psn;
  if (result && !is_plain_send(opcode)) {
    raise_queue_pair_event(responder, IB_EVENT_QP_ACCESS_ERR);
    if (responder != sender) fail_queue_pair(responder);
    return IB_WC_REM_ACCESS_ERR;
  }
  if (takes_receive) {
    finish_receive(responder, &arrival, result, request->wr.send_flags & IB_SEND_SOLICITED);
  }
  return result ? IB_WC_REM_INV_REQ_ERR : IB_WC_SUCCESS;
}
