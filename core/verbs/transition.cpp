#include "core/verbs/transition.hpp"

namespace weft::verbs {
namespace {

int required_at_init(QpType type) {
  return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == QpType::ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
}

int required_at_rtr(QpType type) {
  constexpr int connected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (type == QpType::ud) return 0;
  if (type == QpType::uc || type == QpType::xrc_send) return connected;
  return connected | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int required_at_rts(QpType type) {
  if (type == QpType::ud || type == QpType::uc) return IBV_QP_SQ_PSN;
  if (type == QpType::xrc_receive) return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
  return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

}  // namespace

std::string_view to_string(QpType type) noexcept {
  constexpr std::string_view names[] = {"RC", "UC", "UD", "XRC send", "XRC receive"};
  return raw(type) < std::size(names) ? names[raw(type)] : "unknown";
}

Transition transition_to(ibv_qp_state state, QpType type, const QpParameters& parameters) {
  Transition transition{.attributes = {.qp_state = state}, .mask = IBV_QP_STATE};
  ibv_qp_attr& attributes = transition.attributes;
  if (state == IBV_QPS_INIT) {
    transition.mask |= required_at_init(type);
    attributes.pkey_index = parameters.pkey_index;
    attributes.port_num = parameters.port;
    attributes.qkey = raw(parameters.qkey);
    attributes.qp_access_flags =
        type == QpType::uc ? parameters.access & IBV_ACCESS_REMOTE_WRITE : parameters.access;
  } else if (state == IBV_QPS_RTR) {
    transition.mask |= required_at_rtr(type);
    attributes.ah_attr = parameters.path;
    attributes.path_mtu = parameters.mtu;
    attributes.dest_qp_num = raw(parameters.remote_qp);
    attributes.rq_psn = raw(parameters.receive_psn);
    attributes.max_dest_rd_atomic = parameters.responder_resources;
    attributes.min_rnr_timer = parameters.min_rnr_timer;
  } else if (state == IBV_QPS_RTS) {
    transition.mask |= required_at_rts(type);
    attributes.sq_psn = raw(parameters.send_psn);
    attributes.timeout = parameters.ack_timeout;
    attributes.retry_cnt = parameters.retry_count;
    attributes.rnr_retry = parameters.rnr_retry;
    attributes.max_rd_atomic = parameters.initiator_depth;
  }
  return transition;
}

}  // namespace weft::verbs
