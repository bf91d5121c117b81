// Creating, opening and destroying queue pairs.
#include <algorithm>
#include <bit>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

QueueKind kind_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_UD:
      return QueueKind::ud;
    case IBV_QPT_RC:
      return QueueKind::rc;
    case IBV_QPT_UC:
      return family().uc ? QueueKind::uc : QueueKind::unused;
    case IBV_QPT_XRC_SEND:
      return family().xrc ? QueueKind::xrc_send : QueueKind::unused;
    case IBV_QPT_XRC_RECV:
      return family().xrc ? QueueKind::xrc_recv : QueueKind::unused;
    default:
      return QueueKind::unused;
  }
}

template <typename Object>
bool belongs_to(const Object* object, const ibv_context* context) {
  return object != nullptr && object->context == context;
}

int check_capacities(const ibv_qp_cap& wanted, bool has_receive_queue) {
  const std::uint32_t inline_limit = family().inline_limit;
  if (wanted.max_inline_data > inline_limit) {
    return refuse(EINVAL, "ibv_create_qp: %u inline bytes exceed the limit of %u",
                  wanted.max_inline_data, inline_limit);
  }
  if (wanted.max_send_wr > max_queue_depth || wanted.max_send_sge > family().scatter_entries ||
      (has_receive_queue &&
       (wanted.max_recv_wr > max_queue_depth || wanted.max_recv_sge > family().scatter_entries))) {
    return refuse(EINVAL, "ibv_create_qp: a queue holds at most %u requests of %u scatter entries",
                  max_queue_depth, family().scatter_entries);
  }
  return 0;
}

int check_creation(const ibv_context* context, const ibv_qp_init_attr_ex& wanted, QueueKind kind) {
  std::uint32_t fields = wanted.comp_mask;
  if ((fields & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && wanted.create_flags == 0) {
    fields &= ~IBV_QP_INIT_ATTR_CREATE_FLAGS;
  }
  if (kind == QueueKind::unused || (fields & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD)) != 0) {
    return refuse(EOPNOTSUPP, "ibv_create_qp: type %d with fields %#x is not supported",
                  wanted.qp_type, fields);
  }
  if (kind == QueueKind::xrc_recv) {
    if ((fields & IBV_QP_INIT_ATTR_XRCD) != 0 && belongs_to(wanted.xrcd, context)) return 0;
    return refuse(EINVAL, "ibv_create_qp: an XRC receive QP needs an XRC domain of its context");
  }
  const bool receives = kind != QueueKind::xrc_send;
  if ((fields & IBV_QP_INIT_ATTR_PD) == 0 || !belongs_to(wanted.pd, context) ||
      !belongs_to(wanted.send_cq, context) || (receives && !belongs_to(wanted.recv_cq, context))) {
    return refuse(EINVAL, "ibv_create_qp: it needs a protection domain and CQs of its context");
  }
  const auto* shared = static_cast<const SharedReceiveQueue*>(wanted.srq);
  if (receives && shared != nullptr &&
      (shared->context != context || shared->record != nullptr || kind == QueueKind::uc)) {
    return refuse(EINVAL,
                  "ibv_create_qp: only RC and UD take an SRQ, a basic one of their context");
  }
  return check_capacities(wanted.cap, receives && shared == nullptr);
}

/// As mlx5 does. Inline data follows the segments that the type needs, and a length.
void round_up(ibv_qp_cap& granted, QueueKind kind) {
  constexpr std::uint32_t block = 64;
  const std::uint32_t overhead = kind == QueueKind::ud ? 68 : kind == QueueKind::xrc_send ? 52 : 36;
  granted.max_inline_data =
      (overhead + granted.max_inline_data + block - 1) / block * block - overhead;
  for (std::uint32_t* depth : {&granted.max_send_wr, &granted.max_recv_wr}) {
    if (*depth != 0) *depth = std::bit_ceil(*depth);
  }
}

/// Unless the family rounds up, grants exactly what was asked for: a program may count on no more.
void adopt_attributes(QueuePair& queue_pair, const ibv_qp_init_attr_ex& wanted, QueueKind kind) {
  if (kind == QueueKind::xrc_recv) {
    queue_pair.domain = static_cast<XrcDomain*>(wanted.xrcd);
    return;
  }
  queue_pair.pd = wanted.pd;
  queue_pair.send_cq = wanted.send_cq;
  queue_pair.signals_all = wanted.sq_sig_all != 0;
  if (kind != QueueKind::xrc_send) {
    queue_pair.recv_cq = wanted.recv_cq;
    queue_pair.srq = wanted.srq;
  }
  ibv_qp_cap& granted = queue_pair.attributes.cap = wanted.cap;
  if (family().rounds_up) round_up(granted, kind);
  granted.max_send_sge = std::max(granted.max_send_sge, 1U);
  granted.max_recv_sge = std::max(granted.max_recv_sge, 1U);
  if (queue_pair.recv_cq == nullptr || queue_pair.srq != nullptr) {
    granted.max_recv_wr = granted.max_recv_sge = 0;
  }
}

void fill_record(QueueRecord& record, const QueuePair& queue_pair) {
  if (queue_pair.domain != nullptr) {
    record.xrc_domain = queue_pair.domain->claim->number;
    return;
  }
  record.protection_domain = queue_pair.pd->handle;
  record.send_completions = static_cast<CompletionQueue*>(queue_pair.send_cq)->ring;
  if (queue_pair.recv_cq == nullptr) return;
  const auto* shared = static_cast<SharedReceiveQueue*>(queue_pair.srq);
  record.receive_completions = static_cast<CompletionQueue*>(queue_pair.recv_cq)->ring;
  record.shares_receives = shared != nullptr;
  record.receives = shared != nullptr ? shared->queue.ring : queue_pair.receives.ring;
}

bool claim_handle(const Call& call, QueuePair& queue_pair) {
  queue_pair.handle_claim = add_claim({ClaimKind::xrc_handle, call.driver.process->index,
                                       call.context.device_index, queue_pair.qp_num});
  return queue_pair.handle_claim != nullptr;
}

bool put_on_fabric(const Call& call, QueuePair& queue_pair, QueueKind kind) {
  const FabricLock lock;
  const auto reserve = [&] {
    return reserve_queue(*call.driver.process, call.context.device_index, kind);
  };
  queue_pair.record = reserve();
  if (queue_pair.record == nullptr) {
    reap_dead_processes();
    queue_pair.record = reserve();
  }
  if (queue_pair.record == nullptr) return false;
  fill_record(*queue_pair.record, queue_pair);
  queue_pair.qp_num = publish_queue(*queue_pair.record);
  if (kind != QueueKind::xrc_recv || claim_handle(call, queue_pair)) return true;
  release_queue(*queue_pair.record);
  return false;
}

void count_uses(Driver& driver, const QueuePair& queue_pair, int change) {
  driver.objects(ObjectKind::qp) += change;
  if (queue_pair.pd != nullptr) static_cast<ProtectionDomain*>(queue_pair.pd)->users += change;
  if (queue_pair.srq != nullptr) static_cast<SharedReceiveQueue*>(queue_pair.srq)->users += change;
  if (queue_pair.domain != nullptr) queue_pair.domain->users += change;
  for (ibv_cq* queue : {queue_pair.send_cq, queue_pair.recv_cq}) {
    if (queue != nullptr) static_cast<CompletionQueue*>(queue)->users += change;
  }
}

std::unique_ptr<QueuePair> blank_queue_pair(ibv_context* context, ibv_qp_type type,
                                            void* user_context) {
  auto queue_pair = std::make_unique<QueuePair>();
  queue_pair->context = context;
  queue_pair->qp_type = type;
  queue_pair->qp_context = user_context;
  return queue_pair;
}

ibv_qp* hand_over(const Call& call, std::unique_ptr<QueuePair> queue_pair) {
  count_uses(call.driver, *queue_pair, 1);
  call.context.queue_pairs.emplace(queue_pair->qp_num, queue_pair.get());
  return queue_pair.release();
}

}  // namespace

void withdraw_queue_pair(QueuePair& queue_pair) {
  for (Claim* attachment : queue_pair.attachments) drop_claim(*attachment);
  if (queue_pair.handle_claim != nullptr) return drop_claim(*queue_pair.handle_claim);
  release_queue(*queue_pair.record);
}

ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  const int earlier_errno = errno;
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  const QueueKind kind = kind_of(wanted->qp_type);
  if (const int error = check_creation(context, *wanted, kind)) {
    return Failure{family().sets_errno ? error : earlier_errno};
  }
  auto queue_pair = blank_queue_pair(context, wanted->qp_type, wanted->qp_context);
  adopt_attributes(*queue_pair, *wanted, kind);
  const ibv_qp_cap& granted = queue_pair->attributes.cap;
  if (granted.max_recv_sge != 0 &&
      !create_receive_queue(call.driver, queue_pair->receives, *wanted->pd, granted.max_recv_wr,
                            granted.max_recv_sge)) {
    return refuse(ENOMEM, "ibv_create_qp: the fabric's memory is used up");
  }
  if (!put_on_fabric(call, *queue_pair, kind)) {
    if (queue_pair->receives.ring)
      free_shared_memory(call.driver, queue_pair->receives.ring.offset);
    return refuse(ENOMEM, "ibv_create_qp: the process or the node has as many QPs as it may");
  }
  wanted->cap = granted;
  return hand_over(call, std::move(queue_pair));
}

ibv_qp* open_queue_pair(ibv_context* context, ibv_qp_open_attr* wanted) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  constexpr std::uint32_t needed =
      IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if ((wanted->comp_mask & needed) != needed || wanted->qp_type != IBV_QPT_XRC_RECV ||
      !belongs_to(wanted->xrcd, context)) {
    return refuse(EINVAL, "ibv_open_qp: it needs a number, an XRC domain and the XRC receive type");
  }
  const bool has_context = (wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0;
  auto queue_pair =
      blank_queue_pair(context, IBV_QPT_XRC_RECV, has_context ? wanted->qp_context : nullptr);
  queue_pair->domain = static_cast<XrcDomain*>(wanted->xrcd);
  queue_pair->qp_num = wanted->qp_num;
  const FabricLock lock;
  reap_dead_processes();
  const QueueRecord* record = queue_pair->record =
      find_queue(call.context.device_index, wanted->qp_num);
  if (record == nullptr || record->kind != QueueKind::xrc_recv ||
      record->xrc_domain != queue_pair->domain->claim->number) {
    return refuse(EINVAL, "ibv_open_qp: the domain has no receive QP %#x", wanted->qp_num);
  }
  if (!claim_handle(call, *queue_pair)) return refuse(ENOMEM, "ibv_open_qp: too many handles");
  queue_pair->state = record->state;
  return hand_over(call, std::move(queue_pair));
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ibv_qp_init_attr_ex extended = extended_attributes(*wanted, pd);
  ibv_qp* queue_pair = create_queue_pair(pd->context, &extended);
  wanted->cap = extended.cap;
  return queue_pair;
}

int ibv_destroy_qp(ibv_qp* qp) {
  Call call(qp->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* queue_pair = static_cast<QueuePair*>(qp);
  if (!queue_pair->attachments.empty()) {
    return refuse(EBUSY, "ibv_destroy_qp: QP %#x is attached to a multicast group", qp->qp_num);
  }
  abandon_sends(call.driver, *queue_pair);
  {
    const FabricLock lock;
    withdraw_queue_pair(*queue_pair);
  }
  discard_completions(*queue_pair);
  const auto namesakes = call.context.queue_pairs.equal_range(qp->qp_num);
  call.context.queue_pairs.erase(std::find_if(
      namesakes.first, namesakes.second, [&](const auto& entry) { return entry.second == qp; }));
  settle_events(call, queue_pair, queue_pair->unacknowledged_events);
  if (queue_pair->receives.ring) free_shared_memory(call.driver, queue_pair->receives.ring.offset);
  count_uses(call.driver, *queue_pair, -1);
  delete queue_pair;
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* result, int, ibv_qp_init_attr* creation) {
  const Call call(qp->context);
  if (call.error != 0) return call.error;
  const auto& queue_pair = *static_cast<QueuePair*>(qp);
  const QueueRecord& record = *queue_pair.record;
  *result = queue_pair.attributes;
  qp->state = result->qp_state = result->cur_qp_state = record.state;
  result->dest_qp_num = record.peer_number;
  result->rq_psn = record.expected_psn;
  result->sq_psn = queue_pair.next_psn;
  *creation = {qp->qp_context, qp->send_cq, qp->recv_cq,           qp->srq,
               result->cap,    qp->qp_type, queue_pair.signals_all};
  return 0;
}
