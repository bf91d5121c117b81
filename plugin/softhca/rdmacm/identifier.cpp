// Event channels, ids and their QPs.
#include "plugin/softhca/rdmacm/identifier.hpp"

namespace weft::soft {
namespace {

EventChannel* channel_of(const rdma_cm_id& identifier) {
  return static_cast<EventChannel*>(identifier.channel);
}

void destroy_completion_queues(Identifier& identifier) {
  if (!std::exchange(identifier.owns_completion_queues, false)) return;
  for (ibv_cq** queue : {&identifier.send_cq, &identifier.recv_cq}) {
    if (*queue != nullptr) ibv_destroy_cq(std::exchange(*queue, nullptr));
  }
  for (ibv_comp_channel** channel : {&identifier.send_cq_channel, &identifier.recv_cq_channel}) {
    if (*channel != nullptr) ibv_destroy_comp_channel(std::exchange(*channel, nullptr));
  }
}

void supply_completion_queues(Identifier& identifier, ibv_qp_init_attr_ex& wanted) {
  const auto supply = [&](ibv_cq*& given, ibv_cq*& own, ibv_comp_channel*& channel,
                          std::uint32_t depth) {
    if (given != nullptr) return;
    identifier.owns_completion_queues = true;
    channel = ibv_create_comp_channel(identifier.verbs);
    given = own = ibv_create_cq(identifier.verbs, static_cast<int>(depth), &identifier, channel, 0);
  };
  supply(wanted.send_cq, identifier.send_cq, identifier.send_cq_channel, wanted.cap.max_send_wr);
  supply(wanted.recv_cq, identifier.recv_cq, identifier.recv_cq_channel, wanted.cap.max_recv_wr);
}

int make_ready(rdma_cm_id* identifier, ibv_qp* queue_pair) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(identifier, &attributes, &mask) != 0) return errno;
    if (state != IBV_QPS_INIT) mask = IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
    if (const int error = ibv_modify_qp(queue_pair, &attributes, mask)) return error;
  }
  return 0;
}

}  // namespace

std::mutex& cm_mutex() {
  static std::mutex mutex;
  return mutex;
}

std::set<Identifier*>& identifiers() {
  static auto* all = new std::set<Identifier*>();
  return *all;
}

int report_event(Identifier& identifier, const rdma_cm_event& event) {
  if (EventChannel* channel = channel_of(identifier)) {
    channel->events.push(event);
    return 0;
  }
  delete identifier.event;
  identifier.event = new rdma_cm_event(event);
  attach_on_join(identifier, *identifier.event);
  const int status = identifier.event->status;
  return status == 0 ? 0 : Failure{-status}.minus_one();
}

}  // namespace weft::soft

using namespace weft::soft;

rdma_event_channel* rdma_create_event_channel() {
  if (!attach_once()) return Failure{ENODEV};
  auto channel = std::make_unique<EventChannel>();
  channel->fd = channel->events.descriptor();
  return channel->fd >= 0 ? channel.release() : nullptr;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  delete static_cast<EventChannel*>(channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** result, void* context,
                   rdma_port_space space) {
  if (!attach_once()) return Failure{ENODEV}.minus_one();
  auto* identifier = new Identifier();
  identifier->channel = channel;
  identifier->context = context;
  identifier->ps = space;
  identifier->qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
  const std::lock_guard lock(cm_mutex());
  identifiers().insert(identifier);
  *result = identifier;
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  auto* identifier = static_cast<Identifier*>(id);
  std::unique_lock lock(cm_mutex());
  identifiers().erase(identifier);
  for (Membership& membership : identifier->memberships) leave_group(*identifier, membership);
  if (EventChannel* channel = channel_of(*id)) {
    channel->events.discard([&](const rdma_cm_event& event) { return event.id == id; });
  }
  await_acknowledgement(lock, identifier->unacknowledged_events);
  delete id->event;
  delete identifier;
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** result) {
  std::unique_lock lock(cm_mutex());
  std::optional<rdma_cm_event> event = static_cast<EventChannel*>(channel)->events.pop(lock);
  if (!event) return -1;
  auto& identifier = *static_cast<Identifier*>(event->id);
  attach_on_join(identifier, *event);
  if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR) {
    event->param.ud = {.private_data = event->param.ud.private_data};
  }
  ++identifier.unacknowledged_events;
  *result = new rdma_cm_event(*event);
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) return Failure{EINVAL}.minus_one();
  const std::lock_guard lock(cm_mutex());
  auto& identifier = *static_cast<Identifier*>(event->id);
  if (identifier.event == event) {
    identifier.event = nullptr;
  } else {
    --identifier.unacknowledged_events;
  }
  delete event;
  return 0;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  const auto& identifier = *static_cast<Identifier*>(id);
  if (identifier.port == nullptr || id->qp_type != IBV_QPT_UD) {
    return refuse(EINVAL, "rdma_init_qp_attr: it needs a UD id that is bound to a device")
        .minus_one();
  }
  attributes->pkey_index = identifier.port->preferred_pkey_index();
  attributes->port_num = id->port_num;
  attributes->qkey = identifier.qkey();
  *mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  return 0;
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* wanted) {
  auto& identifier = *static_cast<Identifier*>(id);
  if (id->verbs == nullptr || id->qp != nullptr) {
    return refuse(EINVAL, "rdma_create_qp: the id has no device yet, or has a QP").minus_one();
  }
  if ((wanted->comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted->pd == nullptr) {
    const std::lock_guard lock(cm_mutex());
    wanted->comp_mask |= IBV_QP_INIT_ATTR_PD;
    wanted->pd = shared_protection_domain(identifier.port->device);
  }
  supply_completion_queues(identifier, *wanted);
  ibv_qp* queue_pair = create_queue_pair(id->verbs, wanted);
  if (const int error = queue_pair == nullptr ? errno : make_ready(id, queue_pair)) {
    if (queue_pair != nullptr) ibv_destroy_qp(queue_pair);
    destroy_completion_queues(identifier);
    return Failure{error}.minus_one();
  }
  id->pd = wanted->pd;
  id->qp = queue_pair;
  return 0;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ibv_qp_init_attr_ex extended = extended_attributes(*wanted, pd);
  const int result = rdma_create_qp_ex(id, &extended);
  wanted->cap = extended.cap;
  wanted->send_cq = extended.send_cq;
  wanted->recv_cq = extended.recv_cq;
  return result;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  if (id->qp != nullptr) ibv_destroy_qp(std::exchange(id->qp, nullptr));
  destroy_completion_queues(*static_cast<Identifier*>(id));
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_id(id);
}
