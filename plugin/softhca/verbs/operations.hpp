// What the files of the driver ask of each other. The verbs that programs reach through a
// context's table take the driver's mutex themselves; the rest expect it to be held.
#pragma once

#include "plugin/softhca/verbs/driver.hpp"

namespace weft::soft {

// Through the context's table.
int poll_completions(ibv_cq* queue, int count, ibv_wc* completions);
int request_notification(ibv_cq* queue, int solicited_only);
int post_send(ibv_qp* queue_pair, ibv_send_wr* request, ibv_send_wr** bad_request);
int post_receive(ibv_qp* queue_pair, ibv_recv_wr* request, ibv_recv_wr** bad_request);
int post_shared_receive(ibv_srq* queue, ibv_recv_wr* request, ibv_recv_wr** bad_request);
int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* result, std::size_t size);
int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* result, std::size_t size);
ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* wanted);
ibv_qp* open_queue_pair(ibv_context* context, ibv_qp_open_attr* wanted);
ibv_srq* create_shared_receive_queue(ibv_context* context, ibv_srq_init_attr_ex* wanted);
int shared_receive_queue_number(ibv_srq* queue, std::uint32_t* number);
ibv_xrcd* open_xrc_domain(ibv_context* context, ibv_xrcd_init_attr* wanted);
int close_xrc_domain(ibv_xrcd* domain);

/// Maps the fabric, or says once why it cannot.
bool attach_once();
/// A process that changes its node between listings stands on all of them.
bool has_listed_devices_of(std::uint32_t node);
/// The one handle of a device in this process.
ibv_device* device_handle(std::uint32_t index);

/// Returns zero or an error number.
int resolve_path(const Context& context, const ibv_ah_attr& attributes, Path& path);

/// Needs the fabric's lock.
void withdraw_queue_pair(QueuePair& queue_pair);

void complete_send(Driver& driver, const SendCompletion& completion);
/// Turns a fired notification into an event on the CQ's channel.
void forward_notification(CompletionQueue& queue);
/// Removes the unpolled completions of a QP, or of a receive queue, that is going away.
void discard_completions(QueuePair& queue_pair);
void discard_completions(CompletionQueue& queue, const ReceiveQueue* receives,
                         std::optional<std::uint32_t> queue_pair_number);

bool create_receive_queue(Driver& driver, ReceiveQueue& queue, const ibv_pd& domain,
                          std::uint32_t depth, std::uint32_t max_entries);
void empty_receive_queue(ReceiveQueue& queue);
void free_shared_memory(Driver& driver, std::uint64_t offset);

/// Carries out a QP's waiting requests that are due. Returns when the next one is.
Nanoseconds run_waiting_requests(Driver& driver, QueuePair& queue_pair, Nanoseconds time);
void abandon_sends(Driver& driver, QueuePair& queue_pair);

/// The end of a request, or else how long to wait before trying it again.
struct Outcome {
  ibv_wc_status status = IBV_WC_SUCCESS;
  Nanoseconds retry_after = 0;
};
Outcome execute_connected(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request,
                          const Segments& local);

/// Hands the events that the fabric holds for this process to its contexts.
void route_async_events(Driver& driver);
/// Drops an object's unread events and, as libibverbs does, waits until the read ones are
/// acknowledged.
void settle_events(Call& call, const void* object, const std::uint32_t& unacknowledged);
void await_acknowledgement(std::unique_lock<std::mutex>& lock, const std::uint32_t& events);

/// Gives each id an error event for each join that its port has lost. Hold no lock.
void report_lost_memberships();

/// Without `ibv_fork_init`, an old kernel leaves the pinned pages to the child.
void lose_registrations_to_child(Driver& driver);

inline ibv_qp_init_attr_ex extended_attributes(const ibv_qp_init_attr& plain, ibv_pd* pd) {
  return {plain.qp_context, plain.send_cq,    plain.recv_cq,       plain.srq, plain.cap,
          plain.qp_type,    plain.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
}

inline std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

inline bool has_immediate(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
inline bool is_send(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
}
inline bool is_write(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
inline bool is_atomic(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
         request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
inline bool fetches(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_RDMA_READ || is_atomic(request);
}

}  // namespace weft::soft
