// ibv_modify_qp: which attributes each change of state needs and allows, as the kernel has it.
#include <string>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

struct Transition {
  int required;
  int optional;
};

constexpr int port_bits = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int path_bits = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int responder_bits = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int requester_bits = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

/// The kernel strips these from an XRC QP's mask, so that RC's masks serve for both.
int surplus_bits(QueueKind kind) {
  if (kind == QueueKind::xrc_send) return responder_bits;
  return kind == QueueKind::xrc_recv ? requester_bits : 0;
}

std::optional<Transition> find_transition(QueueKind kind, ibv_qp_state from, ibv_qp_state to) {
  const bool connected = kind != QueueKind::ud;
  const auto if_connected = [&](int bits) { return connected ? bits : 0; };
  const auto if_reliable = [&](int bits) {
    return connected && kind != QueueKind::uc ? bits & ~surplus_bits(kind) : 0;
  };
  const int protection = connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
  const int when_ready = IBV_QP_CUR_STATE | protection | if_reliable(IBV_QP_MIN_RNR_TIMER) |
                         if_connected(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
  const auto is = [&](ibv_qp_state a, ibv_qp_state b) { return from == a && to == b; };

  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{};
  if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Transition{port_bits | protection, 0};
  if (is(IBV_QPS_INIT, IBV_QPS_INIT)) return Transition{0, port_bits | protection};
  if (is(IBV_QPS_INIT, IBV_QPS_RTR)) {
    return Transition{if_connected(path_bits) | if_reliable(responder_bits),
                      IBV_QP_PKEY_INDEX | protection | if_connected(IBV_QP_ALT_PATH)};
  }
  if (is(IBV_QPS_RTR, IBV_QPS_RTS)) {
    return Transition{IBV_QP_SQ_PSN | if_reliable(IBV_QP_TIMEOUT | requester_bits), when_ready};
  }
  if (is(IBV_QPS_RTS, IBV_QPS_RTS)) return Transition{0, when_ready};
  if (is(IBV_QPS_SQE, IBV_QPS_RTS)) return Transition{0, IBV_QP_CUR_STATE | protection};
  return std::nullopt;
}

std::string bit_names(int mask) {
  constexpr const char* names[] = {"STATE",
                                   "CUR_STATE",
                                   "EN_SQD_ASYNC_NOTIFY",
                                   "ACCESS_FLAGS",
                                   "PKEY_INDEX",
                                   "PORT",
                                   "QKEY",
                                   "AV",
                                   "PATH_MTU",
                                   "TIMEOUT",
                                   "RETRY_CNT",
                                   "RNR_RETRY",
                                   "RQ_PSN",
                                   "MAX_QP_RD_ATOMIC",
                                   "ALT_PATH",
                                   "MIN_RNR_TIMER",
                                   "SQ_PSN",
                                   "MAX_DEST_RD_ATOMIC",
                                   "PATH_MIG_STATE",
                                   "CAP",
                                   "DEST_QPN"};
  std::string text;
  for (std::size_t bit = 0; bit < std::size(names); ++bit) {
    if ((mask >> bit & 1) != 0) text.append(" ").append(names[bit]);
  }
  return text.empty() ? " none" : text;
}

const char* state_name(ibv_qp_state state) {
  constexpr const char* names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<std::size_t>(state) < std::size(names) ? names[state] : "an unknown state";
}

int check_mask(QueueKind kind, ibv_qp_state from, ibv_qp_state to, int mask) {
  const std::optional<Transition> transition = find_transition(kind, from, to);
  if (!transition) {
    return refuse(EINVAL, "ibv_modify_qp: no way leads from %s to %s", state_name(from),
                  state_name(to));
  }
  const int missing = transition->required & ~mask;
  const int surplus = mask & ~(transition->required | transition->optional | IBV_QP_STATE);
  if (missing == 0 && surplus == 0) return 0;
  return refuse(EINVAL, "ibv_modify_qp from %s to %s: missing:%s; not allowed:%s", state_name(from),
                state_name(to), bit_names(missing).c_str(), bit_names(surplus).c_str());
}

int check_ranges(const ibv_qp_attr& wanted, int mask) {
  struct Range {
    int bit;
    std::uint32_t value;
    std::uint32_t largest;
  };
  const Range ranges[] = {
      {IBV_QP_RQ_PSN, wanted.rq_psn, psn_mask},
      {IBV_QP_SQ_PSN, wanted.sq_psn, psn_mask},
      {IBV_QP_DEST_QPN, wanted.dest_qp_num, psn_mask},
      {IBV_QP_PKEY_INDEX, wanted.pkey_index, pkey_table_length - 1},
      {IBV_QP_TIMEOUT, wanted.timeout, 31},
      {IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer, 31},
      {IBV_QP_RETRY_CNT, wanted.retry_cnt, 7},
      {IBV_QP_RNR_RETRY, wanted.rnr_retry, 7},
      {IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic, max_outstanding_reads},
      {IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic, max_outstanding_reads}};
  for (const Range& range : ranges) {
    if ((mask & range.bit) == 0 || range.value <= range.largest) continue;
    return refuse(EINVAL, "ibv_modify_qp:%s is %u, above %u", bit_names(range.bit).c_str(),
                  range.value, range.largest);
  }
  if ((mask & IBV_QP_QKEY) != 0 && wanted.qkey >> 31 != 0) {
    return refuse(EPERM, "ibv_modify_qp: a qkey with bit 31 needs privilege");
  }
  return 0;
}

int check_path(const Context& context, const Port& port, const ibv_qp_attr& wanted, Path& path) {
  if (wanted.path_mtu < IBV_MTU_256 || wanted.path_mtu > IBV_MTU_4096 ||
      mtu_bytes(wanted.path_mtu) > port.mtu) {
    return refuse(EINVAL, "ibv_modify_qp: the path MTU must lie from 256 to the port's %u",
                  port.mtu);
  }
  if (wanted.ah_attr.port_num != port.number) {
    return refuse(EINVAL, "ibv_modify_qp: the address vector names another port than the QP's");
  }
  return resolve_path(context, wanted.ah_attr, path);
}

void remember_attributes(ibv_qp_attr& kept, const ibv_qp_attr& wanted, int mask) {
  const auto keep = [&](int bit, auto field) {
    if ((mask & bit) != 0) kept.*field = wanted.*field;
  };
  keep(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  keep(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  keep(IBV_QP_PORT, &ibv_qp_attr::port_num);
  keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  keep(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  keep(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  keep(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  keep(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  keep(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  keep(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  keep(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
}

void publish_attributes(QueuePair& queue_pair, const Port& port, const ibv_qp_attr& wanted,
                        int mask) {
  QueueRecord& record = *queue_pair.record;
  record.port = port.index;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) record.pkey_index = wanted.pkey_index;
  record.pkey = port.pkey(record.pkey_index);
  if ((mask & IBV_QP_QKEY) != 0) record.qkey = wanted.qkey;
  if ((mask & IBV_QP_ACCESS_FLAGS) != 0) record.access = wanted.qp_access_flags;
  if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) record.rnr_timer = wanted.min_rnr_timer;
  if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0)
    record.responder_resources = wanted.max_dest_rd_atomic;
  if ((mask & IBV_QP_SQ_PSN) != 0) queue_pair.next_psn = wanted.sq_psn;
  if ((mask & IBV_QP_AV) == 0) return;
  record.peer_port = queue_pair.path.destination;
  record.roce_v2 = queue_pair.path.roce_v2();
  record.peer_number = wanted.dest_qp_num;
  record.path_mtu = mtu_bytes(wanted.path_mtu);
  record.expected_psn = wanted.rq_psn;
  record.established = false;
}

void reset_queue_pair(Driver& driver, QueuePair& queue_pair) {
  abandon_sends(driver, queue_pair);
  const ProcessLock lock(*driver.process);
  queue_pair.record->state = IBV_QPS_RESET;
  discard_completions(queue_pair);
  if (queue_pair.receives.ring) empty_receive_queue(queue_pair.receives);
  queue_pair.attributes = {.cap = queue_pair.attributes.cap};
}

int advance(const Call& call, QueuePair& queue_pair, ibv_qp_state from, ibv_qp_state to,
            const ibv_qp_attr& wanted, int mask) {
  QueueRecord& record = *queue_pair.record;
  if (const int error = check_ranges(wanted, mask)) return error;
  const Port* port =
      (mask & IBV_QP_PORT) != 0 ? call.context.port(wanted.port_num) : &fabric().ports[record.port];
  if (port == nullptr) return refuse(EINVAL, "the device has no port %u", wanted.port_num);
  if ((mask & IBV_QP_AV) != 0) {
    if (const int error = check_path(call.context, *port, wanted, queue_pair.path)) return error;
  }
  remember_attributes(queue_pair.attributes, wanted, mask);
  const ProcessLock lock(*call.driver.process);
  publish_attributes(queue_pair, *port, wanted, mask);
  if (record.state.compare_exchange_strong(from, to)) return 0;
  return refuse(EINVAL, "ibv_modify_qp: the QP failed meanwhile");
}

}  // namespace
}  // namespace weft::soft

using namespace weft::soft;

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* wanted, int mask) {
  const Call call(qp->context);
  if (call.error != 0) return call.error;
  auto& queue_pair = *static_cast<QueuePair*>(qp);
  QueueRecord& record = *queue_pair.record;
  const ibv_qp_state from = record.state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted->qp_state : from;
  mask &= ~surplus_bits(record.kind);
  if (const int error = check_mask(record.kind, from, to, mask)) return error;
  if (to == IBV_QPS_RESET) {
    reset_queue_pair(call.driver, queue_pair);
  } else if (to == IBV_QPS_ERR) {
    fail_queue_pair(record, qp->qp_num);
    run_waiting_requests(call.driver, queue_pair, now());
    std::erase(call.driver.waiting_queue_pairs, &queue_pair);
  } else if (const int error = advance(call, queue_pair, from, to, *wanted, mask)) {
    return error;
  }
  qp->state = to;
  return 0;
}
