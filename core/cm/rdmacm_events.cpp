// Turns the kernel's CM events into Weft's.

#include <cerrno>

#include "core/cm/connection.hpp"
#include "core/cm/rdmacm_backend.hpp"

namespace weft::cm {

void RdmacmEngine::progress() {
  while (RdmacmEvent original = next_rdmacm_event(channel.get())) {
    // Destroying an id waits until its events are acknowledged, so handlers get a copy.
    rdma_cm_event event = *original;
    std::array<std::byte, UINT8_MAX> private_data;
    rdma_conn_param& carried = event.param.conn;
    if (carried.private_data_len != 0) {
      std::copy_n(static_cast<const std::byte*>(carried.private_data), carried.private_data_len,
                  private_data.begin());
      carried.private_data = private_data.data();
    }
    original.reset();
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    static_cast<RdmacmBackend*>((is_request ? event.listen_id : event.id)->context)->handle(event);
  }
  std::erase_if(rejoining, [](Join* join) {
    join->retry(Clock::now());
    return join->deadline() == never;
  });
}

Time RdmacmEngine::deadline() const {
  Time earliest = never;
  for (const Join* join : rejoining) earliest = std::min(earliest, join->deadline());
  return earliest;
}

void RdmacmBackend::handle(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return on_address_resolved();
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return post_resolved();
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return post(EventKind::address_error, event, resolution_error(std::abs(event.status)));
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      return on_request(event);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      return post(EventKind::connect_response, event);
    case RDMA_CM_EVENT_ESTABLISHED:
      return post(EventKind::established, event);
    case RDMA_CM_EVENT_REJECTED:
      return post(EventKind::rejected, event, {}, static_cast<RejectReason>(event.status));
    case RDMA_CM_EVENT_UNREACHABLE:
      return on_unreachable(event);
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return post(
          EventKind::connect_error, event,
          fail_errno(std::abs(event.status), "cannot connect to " + to_string(remote_)).value());
    case RDMA_CM_EVENT_DISCONNECTED:
      // The kernel holds back its answer to the peer until it is told to disconnect too.
      rdma_disconnect(id_.get());
      disconnected_ = true;
      return post(EventKind::disconnected, event);
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      return post(EventKind::timewait_exit, event);
    case RDMA_CM_EVENT_MULTICAST_JOIN:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
      return on_multicast(event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return post(EventKind::device_removed, event);
    default:
      return;
  }
}

Error RdmacmBackend::resolution_error(int error_number) const {
  return {Status::unreachable,
          fmt::format("cannot reach {}: {}; check that the host is up and that the route to it "
                      "leaves through an RDMA port",
                      to_string(remote_), describe_errno(error_number))};
}

void RdmacmBackend::on_address_resolved() {
  auto opened = open_device();
  if (opened && !device_) opened = Failure(resolution_error(ENODEV));
  if (!opened) {
    engine_.sink.post(key, {.kind = EventKind::address_error, .error = opened.error()});
  } else if (remote_.is_multicast()) {
    post_resolved();
  } else if (rdma_resolve_route(id_.get(), engine_.timeout_milliseconds()) != 0) {
    engine_.sink.post(key, {.kind = EventKind::address_error, .error = resolution_error(errno)});
  }
}

void RdmacmBackend::post_resolved() {
  engine_.sink.post(key, {.kind = EventKind::address_resolved, .qkey = qkey()});
}

QKey RdmacmBackend::qkey() const {
  if (traits_.type != QpType::ud) return {};
  const auto initial = transition(IBV_QPS_INIT);
  return QKey{initial ? initial->attributes.qkey : 0};
}

void RdmacmBackend::on_request(const rdma_cm_event& event) {
  auto request = std::make_unique<RdmacmBackend>(engine_, traits_);
  request->id_.reset(event.id);
  event.id->context = request.get();
  request->remote_ = address_of(rdma_get_peer_addr(event.id));
  if (auto opened = request->open_device(); !opened) {
    std::ignore = request->reject({});  // It only spares the peer its time-out.
    return engine_.sink.post(key, {.kind = EventKind::connect_error, .error = opened.error()});
  }
  if (traits_.type != QpType::ud) {
    // The kernel has already turned these round to this side's view.
    request->peer_initiator_depth_ = event.param.conn.responder_resources;
    request->peer_responder_resources_ = event.param.conn.initiator_depth;
  }
  Event arrival = describe(EventKind::connect_request, event);
  arrival.qkey = request->qkey();
  engine_.sink.admit(key, std::move(request), std::move(arrival));
}

void RdmacmBackend::on_unreachable(const rdma_cm_event& event) {
  // A positive status is that of a SIDR_REP: the host answered, and said no.
  if (event.status <= 0) return post(EventKind::unreachable, event);
  post(EventKind::rejected, event, {}, reason_of(static_cast<LookupStatus>(event.status)));
}

void RdmacmBackend::on_multicast(const rdma_cm_event& event) {
  Join& join = *static_cast<Join*>(const_cast<void*>(event.param.ud.private_data));
  const Result<bool> is_member = join.on_event(event, Clock::now());
  if (is_member && !*is_member) {
    engine_.rejoining.insert(&join);
    return;
  }
  Event outcome =
      describe(is_member ? EventKind::multicast_joined : EventKind::multicast_error, event);
  outcome.group = join.name();
  if (!is_member) {
    outcome.error = is_member.error();
  } else if (const auto port = port_ ? *port_ : verbs::Port::open(device_->name(), port_number())) {
    apply_port_policy(outcome.path, *port);
  }
  engine_.sink.post(key, std::move(outcome));
}

Event RdmacmBackend::describe(EventKind kind, const rdma_cm_event& cause) const {
  const auto* data = static_cast<const std::byte*>(cause.param.conn.private_data);
  Event event{.kind = kind, .private_data = {data, data + cause.param.conn.private_data_len}};
  if (traits_.type == QpType::ud) {
    event.qkey = QKey{cause.param.ud.qkey};
    event.qp_number = QpNumber{cause.param.ud.qp_num};
    event.path = cause.param.ud.ah_attr;
  }
  return event;
}

void RdmacmBackend::post(EventKind kind, const rdma_cm_event& cause, Error error,
                         RejectReason reason) {
  Event event = describe(kind, cause);
  event.error = std::move(error);
  event.reason = reason;
  engine_.sink.post(key, std::move(event));
}

}  // namespace weft::cm
