// The send queue. A request is carried out as it is posted; one that must wait holds up those
// behind it, and is tried again by whoever polls next or by the engine thread.
#include <algorithm>

#include "plugin/softhca/fabric/timing.hpp"
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

std::span<const ibv_sge> entries_of(const ibv_send_wr& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

std::uint64_t length_of(const ibv_send_wr& request) {
  std::uint64_t length = 0;
  for (const ibv_sge& entry : entries_of(request)) length += entry.length;
  return length;
}

bool is_inline(const ibv_send_wr& request) { return (request.send_flags & IBV_SEND_INLINE) != 0; }

bool supports(QueueKind kind, const ibv_send_wr& request) {
  if (kind == QueueKind::xrc_recv) return false;
  if (is_send(request)) return true;
  if (kind == QueueKind::ud) return false;
  return is_write(request) || (kind != QueueKind::uc && fetches(request));
}

int check_request(const QueuePair& queue_pair, const ibv_send_wr& request) {
  const QueueRecord& record = *queue_pair.record;
  const ibv_qp_cap& capacities = queue_pair.attributes.cap;
  const auto refuse_post = [&](int error, const char* why) {
    return refuse(error, "ibv_post_send on QP %#x: %s", queue_pair.qp_num, why);
  };
  if (record.state < IBV_QPS_RTS) return refuse_post(EINVAL, "it has not reached RTS");
  if (!supports(record.kind, request)) return refuse_post(EINVAL, "its type lacks the operation");
  if (queue_pair.posted_sends - queue_pair.retired_sends >= capacities.max_send_wr) {
    return refuse_post(ENOMEM, "the send queue is full; only a polled completion frees slots");
  }
  if (static_cast<std::uint32_t>(request.num_sge) > capacities.max_send_sge) {
    return refuse_post(EINVAL, "more scatter entries than it was made for");
  }
  if (is_atomic(request) && !family().atomics) return refuse_post(EINVAL, "the HCA has no atomics");
  if (is_inline(request) && (fetches(request) || length_of(request) > capacities.max_inline_data)) {
    return refuse_post(EINVAL, "inline data on a read or an atomic, or more than it was made for");
  }
  if (record.kind == QueueKind::ud &&
      (request.wr.ud.ah == nullptr || request.wr.ud.ah->pd != queue_pair.pd)) {
    return refuse_post(EINVAL, "the address handle is missing or in another protection domain");
  }
  return 0;
}

void count_request(Driver& driver, const QueuePair& queue_pair, const ibv_send_wr& request,
                   const Path* path) {
  ProcessCounters& counters = driver.counters();
  const QueueRecord& record = *queue_pair.record;
  ++(path != nullptr && path->multicast ? counters.multicast_sends
                                        : counters.sends[index_of(record.kind)]);
  ++counters.port_sends[record.port];
  counters.sent_bytes += length_of(request);
  if (is_send(request)) return;
  ++(is_write(request)    ? counters.rdma_writes
     : is_atomic(request) ? counters.atomics
                          : counters.rdma_reads);
}

const char* resolve_local(const Driver& driver, const QueuePair& queue_pair,
                          const ibv_send_wr& request, Segments& local) {
  if (!is_inline(request)) {
    return resolve_entries(*driver.process, queue_pair.pd->handle, entries_of(request),
                           fetches(request) ? IBV_ACCESS_LOCAL_WRITE : 0, local);
  }
  for (const ibv_sge& entry : entries_of(request)) {
    local.add(reinterpret_cast<void*>(entry.addr), entry.length);
  }
  return nullptr;
}

Outcome execute(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request,
                const Path* path) {
  if (queue_pair.record->state != IBV_QPS_RTS) return {IBV_WC_WR_FLUSH_ERR};
  const auto fail = [&](ibv_wc_status status, const char* why) {
    explain("a request on QP %#x fails: %s", queue_pair.qp_num, why);
    return Outcome{status};
  };
  Segments local;
  if (const char* why = resolve_local(driver, queue_pair, request, local)) {
    return fail(IBV_WC_LOC_PROT_ERR, why);
  }
  if (queue_pair.qp_type != IBV_QPT_UD) {
    if (local.length() > max_message_size || (is_atomic(request) && local.length() != 8)) {
      return fail(IBV_WC_LOC_LEN_ERR, "a message has at most 1 GiB, and an atomic 8 bytes");
    }
    if (fetches(request) && queue_pair.attributes.max_rd_atomic == 0) {
      return fail(IBV_WC_LOC_QP_OP_ERR, "max_rd_atomic is 0");
    }
    return execute_connected(driver, queue_pair, request, local);
  }
  if (path == nullptr || path->source != queue_pair.record->port) {
    return fail(IBV_WC_LOC_QP_OP_ERR, "its address handle was destroyed, or is for another port");
  }
  if (local.length() > fabric().ports[path->source].mtu) {
    return fail(IBV_WC_LOC_LEN_ERR, "a datagram holds one MTU at most");
  }
  send_datagram(driver, queue_pair, request, *path, local);
  return {};
}

ibv_wc_opcode completion_opcode(const ibv_send_wr& request) {
  if (is_send(request)) return IBV_WC_SEND;
  if (is_write(request)) return IBV_WC_RDMA_WRITE;
  if (request.opcode == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
}

/// An unreliable QP goes on receiving after a failed send.
void stop_sending(QueuePair& queue_pair) {
  QueueRecord& record = *queue_pair.record;
  if (record.kind != QueueKind::ud && record.kind != QueueKind::uc) {
    return fail_queue_pair(record, queue_pair.qp_num);
  }
  ibv_qp_state ready = IBV_QPS_RTS;
  record.state.compare_exchange_strong(ready, IBV_QPS_SQE);
}

void finish_request(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request,
                    std::uint32_t sequence, ibv_wc_status status) {
  queue_pair.timeouts = queue_pair.rnr_naks = 0;
  if (status != IBV_WC_SUCCESS) {
    // The opcode of a failed completion means nothing, so this one misleads on purpose.
    complete_send(driver, {request.wr_id, &queue_pair, sequence, 0, status, IBV_WC_RECV});
    if (status == IBV_WC_WR_FLUSH_ERR) return;
    ++driver.counters().errors;
    stop_sending(queue_pair);
  } else if (queue_pair.signals_all || (request.send_flags & IBV_SEND_SIGNALED) != 0) {
    ++driver.counters().signalled;
    const std::uint32_t length = fetches(request) ? length_of(request) : 0;
    complete_send(
        driver, {request.wr_id, &queue_pair, sequence, length, status, completion_opcode(request)});
  }
}

Nanoseconds later_by(Nanoseconds wait) { return wait == forever ? forever : now() + wait; }

void make_wait(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request, Nanoseconds due) {
  if (queue_pair.waiting.empty()) {
    driver.waiting_queue_pairs.push_back(&queue_pair);
    driver.schedule(due);
  }
  WaitingRequest& waiting = queue_pair.waiting.emplace_back();
  waiting.request = request;
  waiting.sequence = queue_pair.posted_sends;
  waiting.due = due;
  if (is_inline(request)) {
    Segments local;
    resolve_local(driver, queue_pair, request, local);
    waiting.inline_data.resize(local.length());
    local.gather(waiting.inline_data.data());
    waiting.entries = {{reinterpret_cast<std::uint64_t>(waiting.inline_data.data()),
                        static_cast<std::uint32_t>(local.length()), 0}};
  } else {
    waiting.entries.assign(request.sg_list, request.sg_list + request.num_sge);
  }
  waiting.request.sg_list = waiting.entries.data();
  waiting.request.num_sge = static_cast<int>(waiting.entries.size());
  if (queue_pair.qp_type == IBV_QPT_UD) {
    waiting.path = static_cast<AddressHandle*>(request.wr.ud.ah)->path;
  }
}

// The processor's copy stands for the HCA's, which takes no time beyond the wire's. So a read is
// carried out early, and only its completion waits.
void start_timed_request(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request,
                         const Path& path, Nanoseconds start) {
  Port& own = fabric().ports[queue_pair.record->port];
  Port* other = path.destination != no_port ? &fabric().ports[path.destination] : nullptr;
  if (!fetches(request) || other == nullptr) {
    return make_wait(driver, queue_pair, request, book_wire(own, other, length_of(request), start));
  }
  make_wait(driver, queue_pair, request, start);
  queue_pair.waiting.back().completes_at =
      book_wire(*other, &own, length_of(request), start + wire_latency);
}

void start_request(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request) {
  const Path* path = queue_pair.qp_type == IBV_QPT_UD
                         ? static_cast<AddressHandle*>(request.wr.ud.ah)->path.get()
                         : nullptr;
  ++queue_pair.posted_sends;
  count_request(driver, queue_pair, request, path);
  const Nanoseconds delay = fabric().faults.delay.load(std::memory_order_relaxed);
  if (delay != 0 || !queue_pair.waiting.empty() || fabric().configuration.timed) {
    const auto wait = static_cast<Nanoseconds>(delay * (1 + driver.random()) / 2);
    if (fabric().configuration.timed) {
      return start_timed_request(driver, queue_pair, request,
                                 path != nullptr ? *path : queue_pair.path, later_by(wait));
    }
    return make_wait(driver, queue_pair, request, later_by(wait));
  }
  const Outcome outcome = execute(driver, queue_pair, request, path);
  if (outcome.retry_after != 0) {
    return make_wait(driver, queue_pair, request, later_by(outcome.retry_after));
  }
  finish_request(driver, queue_pair, request, queue_pair.posted_sends, outcome.status);
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad_request) {
  auto& queue_pair = *static_cast<QueuePair*>(qp);
  Driver& driver = *context_of(qp->context).driver;
  if (driver.inherited) {
    *bad_request = request;
    return EACCES;
  }
  const std::lock_guard lock(driver.mutex);
  ++driver.counters().post_send_calls;
  for (; request != nullptr; request = request->next) {
    if (const int error = check_request(queue_pair, *request)) {
      *bad_request = request;
      return error;
    }
    start_request(driver, queue_pair, *request);
  }
  return 0;
}

Nanoseconds run_waiting_requests(Driver& driver, QueuePair& queue_pair, Nanoseconds time) {
  for (; !queue_pair.waiting.empty(); queue_pair.waiting.pop_front()) {
    WaitingRequest& head = queue_pair.waiting.front();
    if (head.due > time && queue_pair.record->state == IBV_QPS_RTS) return head.due;
    const Outcome outcome = head.is_done && queue_pair.record->state == IBV_QPS_RTS
                                ? Outcome{}
                                : execute(driver, queue_pair, head.request, head.path.lock().get());
    if (outcome.retry_after != 0) return head.due = later_by(outcome.retry_after);
    head.is_done = outcome.status == IBV_WC_SUCCESS;
    if (head.is_done && head.completes_at > time) return head.due = head.completes_at;
    finish_request(driver, queue_pair, head.request, head.sequence, outcome.status);
  }
  return forever;
}

void abandon_sends(Driver& driver, QueuePair& queue_pair) {
  if (!queue_pair.waiting.empty()) std::erase(driver.waiting_queue_pairs, &queue_pair);
  queue_pair.waiting.clear();
  queue_pair.retired_sends = queue_pair.posted_sends;
  queue_pair.timeouts = queue_pair.rnr_naks = 0;
}

}  // namespace weft::soft
