#include "core/verbs/queue_pair.hpp"

#include <algorithm>
#include <cerrno>

#include "core/verbs/objects.hpp"

namespace weft::verbs {
namespace {

ibv_qp_init_attr_ex creation_attributes(const Device& device, const QueuePairOptions& options) {
  if (options.type == QpType::xrc_receive) {
    return {.qp_type = IBV_QPT_XRC_RECV,
            .comp_mask = IBV_QP_INIT_ATTR_XRCD,
            .xrcd = options.xrc_domain};
  }
  ibv_qp_init_attr_ex attributes = {
      .send_cq = options.send_completions,
      .cap = {.max_send_wr = options.send_depth, .max_send_sge = options.send_segments},
      .qp_type = to_ibv_type(options.type),
      .comp_mask = IBV_QP_INIT_ATTR_PD,
      .pd = options.protection_domain != nullptr ? options.protection_domain
                                                 : device.protection_domain()};
  if (options.type == QpType::xrc_send) return attributes;
  attributes.recv_cq = options.receive_completions;
  attributes.srq = options.shared_receive_queue;
  if (attributes.srq == nullptr) {
    attributes.cap.max_recv_wr = options.receive_depth;
    attributes.cap.max_recv_sge = options.receive_segments;
  }
  return attributes;
}

/// ENOMEM may mean locked memory, or that the device has no queue pair left.
Failure creation_failure(const Device& device, const QueuePairOptions& options, int error) {
  const std::string action = fmt::format("create a queue pair ({})", to_string(options.type));
  // Work requests with inline data are several times the usual size.
  const std::size_t pinned = 8 * queue_footprint(options.send_depth + options.receive_depth);
  if (error != ENOMEM || !can_pin(pinned)) return device.failure(error, action, pinned);
  return fail(Status::no_resources,
              "cannot {} on {}: the device has no room for another. All processes of the node "
              "share its {} queue pairs; see `rdma resource show`, and lower "
              "FI_WEFT_MAX_CONNECTIONS",
              action, device.name(), device.attributes().max_qp);
}

std::string_view state_name(ibv_qp_state state) {
  constexpr std::string_view names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < std::size(names) ? names[state] : "an unknown state";
}

}  // namespace

Result<QueuePair> QueuePair::create(const Device& device, const QueuePairOptions& options) {
  const bool is_xrc = options.type == QpType::xrc_send || options.type == QpType::xrc_receive;
  if (is_xrc && !device.supports_xrc()) {
    return fail(Status::unsupported, "{} does not support XRC; use RC", device.name());
  }
  const std::uint32_t depth = std::max(options.send_depth, options.receive_depth);
  if (const std::uint32_t most = device.attributes().max_qp_wr; depth > most) {
    return fail(Status::too_large, "a queue pair on {} holds at most {} requests, not {}",
                device.name(), most, depth);
  }
  QueuePair made;
  made.device_ = &device;
  made.type_ = options.type;
  // No attribute tells the inline limit: a device just refuses what is too much.
  std::uint32_t inline_size = options.type == QpType::xrc_receive ? 0 : options.inline_size;
  for (;; inline_size = inline_size < 32 ? 0 : inline_size * 3 / 4) {
    ibv_qp_init_attr_ex attributes = creation_attributes(device, options);
    attributes.cap.max_inline_data = inline_size;
    errno = 0;
    made.queue_pair_.reset(ibv_create_qp_ex(device.context(), &attributes));
    made.inline_limit_ = attributes.cap.max_inline_data;
    if (made) return made;
    const int error = errno != 0 ? errno : EINVAL;  // bnxt_re sets none for sizes that it refuses.
    if (error != EINVAL || inline_size == 0) return creation_failure(device, options, error);
  }
}

Result<QueuePair> QueuePair::open(const Device& device, ibv_xrcd* domain, QpNumber number) {
  ibv_qp_open_attr attributes = {
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = raw(number),
      .xrcd = domain,
      .qp_type = IBV_QPT_XRC_RECV};
  QueuePair opened;
  opened.device_ = &device;
  opened.type_ = QpType::xrc_receive;
  opened.queue_pair_.reset(ibv_open_qp(device.context(), &attributes));
  if (opened) return opened;
  const int error = errno;
  return device.failure(error, fmt::format("open XRC receive QP {:#x}", raw(number)));
}

Result<> QueuePair::apply(Transition transition) {
  const int error = ibv_modify_qp(get(), &transition.attributes, transition.mask);
  if (error == 0) return {};
  return device_->failure(error,
                          fmt::format("move {} QP {:#x} to {}", to_string(type_), raw(number()),
                                      state_name(transition.attributes.qp_state)));
}

Result<> QueuePair::move_to(ibv_qp_state state, const QpParameters& parameters) {
  return apply(transition_to(state, type_, parameters));
}

Result<> QueuePair::activate(const QpParameters& parameters) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (auto moved = move_to(state, parameters); !moved) return moved;
  }
  return {};
}

Result<> QueuePair::activate(const Port& port, QKey qkey) {
  return activate({.port = port.number, .pkey_index = port.pkey_index, .qkey = qkey});
}

Result<> QueuePair::recover(const Port& port, QKey qkey) {
  if (auto moved = move_to(IBV_QPS_RESET); !moved) return moved;
  return activate(port, qkey);
}

Result<> QueuePair::set_qkey(QKey qkey) {
  return apply({.attributes = {.qp_state = IBV_QPS_RTS, .qkey = raw(qkey)},
                .mask = IBV_QP_STATE | IBV_QP_QKEY});
}

ibv_qp_state QueuePair::state() const {
  ibv_qp_attr attributes = {};
  ibv_qp_init_attr creation = {};
  if (ibv_query_qp(get(), &attributes, IBV_QP_STATE, &creation) != 0) return IBV_QPS_ERR;
  return attributes.qp_state;
}

}  // namespace weft::verbs
