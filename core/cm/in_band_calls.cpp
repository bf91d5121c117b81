// What the application asks of the in-band engine.

#include <algorithm>

#include "core/cm/in_band_engine.hpp"

namespace weft::cm {
namespace {

template <typename Body>
Result<> put_private_data(Body& body, std::span<const std::byte> data, std::string_view message) {
  auto fits = check_private_data(data, body.private_data.size(), message);
  if (fits) std::ranges::copy(data, body.private_data.begin());
  return fits;
}

Failure wrong_state(std::string_view call, const Connection& id) {
  return fail(Status::invalid_state, "cannot {} an id that is {}", call, to_string(id.state()));
}

Failure no_qp_number(std::string_view call) {
  return fail(Status::invalid_argument, "{} needs the number of this side's QP", call);
}

std::uint8_t three_bits(std::uint8_t count) { return std::min<std::uint8_t>(count, 7); }

void limit_reads(verbs::QpParameters& parameters, QpType type, const ConnectOptions& options) {
  const bool responds = type == QpType::rc || type == QpType::xrc_receive;
  const bool initiates = type == QpType::rc || type == QpType::xrc_send;
  parameters.responder_resources =
      responds ? std::min(parameters.responder_resources, options.responder_resources) : 0;
  parameters.initiator_depth =
      initiates ? std::min(parameters.initiator_depth, options.initiator_depth) : 0;
}

}  // namespace

Result<Connection*> InBandEngine::listen(const Service& service, std::uint32_t backlog) {
  if (service.type == QpType::xrc_send) {
    return fail(Status::invalid_argument, "an XRC send id cannot listen; use XRC receive");
  }
  if (listeners_.contains(service.id)) {
    return fail(Status::in_use, "service {:#x} already has a listener", service.id);
  }
  Connection& id = create(service, State::listening, 0);
  id.backlog_room_ = backlog;
  listeners_[service.id] = &id;
  return &id;
}

Result<Connection*> InBandEngine::connect(const Remote& remote, const Service& service,
                                          const ConnectOptions& options, Time now) {
  const bool is_lookup = service.type == QpType::ud;
  if (service.type == QpType::xrc_receive) {
    return fail(Status::invalid_argument, "an XRC receive id cannot connect; use XRC send");
  }
  if (!is_lookup && !options.qp_number) return no_qp_number("connect");
  const std::size_t room =
      is_lookup ? sizeof(LookupRequest::private_data) : sizeof(Request::private_data);
  if (auto fits = check_private_data(options.private_data, room, "a request"); !fits)
    return fail(fits);
  if (service.exclusive && exclusive_.contains({remote.key, service.id})) {
    return fail(Status::in_use, "a connection with peer {:#x} exists or is being made", remote.key);
  }

  Connection& id = create(service, State::request_sent, remote.key);
  id.parameters_.path = options_.port.path_to(remote.gid, remote.lid);
  id.parameters_.mtu = std::min(options_.port.mtu, remote.mtu);
  id.parameters_.retry_count = three_bits(options.retry_count);
  limit_reads(id.parameters_, id.type_, options);
  if (is_lookup) {
    LookupRequest request{id.local_id_, options_.port.pkey, service.id};
    std::ranges::copy(options.private_data, request.private_data.begin());
    send_until_answered(id, request, now);
  } else {
    send_until_answered(id, make_request(id, options, remote), now);
  }
  return &id;
}

Request InBandEngine::make_request(const Connection& id, const ConnectOptions& options,
                                   const Remote& remote) const {
  const verbs::Port& port = options_.port;
  const verbs::QpParameters& parameters = id.parameters_;
  const std::uint8_t response_timeout = timeout_exponent(options_.longest_retry);
  Request request{.local_id = id.local_id_,
                  .service_id = id.service_id_,
                  .ca_guid = options_.self,
                  .qp_number = options.qp_number.value_or(QpNumber{}),
                  .responder_resources = parameters.responder_resources,
                  .initiator_depth = parameters.initiator_depth,
                  .remote_response_timeout = response_timeout,
                  .transport = id.type_ == QpType::uc ? TransportType::uc : TransportType::rc,
                  .starting_psn = parameters.receive_psn,
                  .local_response_timeout = response_timeout,
                  .retry_count = parameters.retry_count,
                  .pkey = port.pkey,
                  .mtu = static_cast<std::uint8_t>(parameters.mtu),
                  .rnr_retry = three_bits(options.rnr_retry),
                  .max_retries = 15,
                  .uses_shared_receive_queue = options.uses_shared_receive_queue,
                  .primary = {.local_lid = port.lid,
                              .remote_lid = remote.lid,
                              .local_gid = port.gid,
                              .remote_gid = remote.gid,
                              .traffic_class = port.traffic_class,
                              .hop_limit = parameters.path.grh.hop_limit,
                              .service_level = port.service_level,
                              .subnet_local = parameters.path.is_global == 0,
                              .ack_timeout = parameters.ack_timeout}};
  if (id.type_ == QpType::xrc_send) {
    request.transport = TransportType::extended;
    request.extended_transport = extended_transport_xrc;
  }
  std::ranges::copy(options.private_data, request.private_data.begin());
  return request;
}

Reply InBandEngine::make_reply(Connection& id, const ConnectOptions& options) const {
  limit_reads(id.parameters_, id.type_, options);
  const bool is_xrc = id.type_ == QpType::xrc_receive;
  Reply reply{.local_id = id.local_id_,
              .remote_id = id.remote_id_,
              .starting_psn = id.parameters_.receive_psn,
              .responder_resources = id.parameters_.responder_resources,
              .initiator_depth = id.parameters_.initiator_depth,
              .rnr_retry = three_bits(options.rnr_retry),
              .uses_shared_receive_queue = is_xrc || options.uses_shared_receive_queue,
              .ca_guid = options_.self};
  (is_xrc ? reply.ee_context : reply.qp_number) = options.qp_number.value_or(QpNumber{});
  std::ranges::copy(options.private_data, reply.private_data.begin());
  return reply;
}

Result<> InBandEngine::accept(Connection& id, const ConnectOptions& options, Time now) {
  if (id.state_ != State::request_received) return wrong_state("accept", id);
  if (!options.qp_number) return no_qp_number("accept");
  if (id.type_ == QpType::ud) {
    auto sent = answer_lookup(id, {.qp_number = *options.qp_number, .qkey = id.parameters_.qkey},
                              options.private_data);
    if (sent) enter(id, State::established);
    return sent;
  }
  auto fits = check_private_data(options.private_data, sizeof(Reply::private_data), "a reply");
  if (!fits) return fits;
  enter(id, State::reply_sent);
  send_until_answered(id, make_reply(id, options), now);
  return {};
}

Result<> InBandEngine::answer_lookup(Connection& id, LookupReply reply,
                                     std::span<const std::byte> data) {
  if (auto put = put_private_data(reply, data, "the reply to a UD request"); !put) return put;
  reply.request_id = id.remote_id_;
  reply.service_id = id.service_id_;
  send_once(id, reply);
  id.answers_duplicates_ = true;
  return {};
}

Result<> InBandEngine::reject(Connection& id, std::span<const std::byte> private_data, Time now) {
  if (id.state_ != State::request_received && id.state_ != State::reply_received) {
    return wrong_state("reject", id);
  }
  if (id.type_ == QpType::ud) {
    auto sent = answer_lookup(id, {.status = LookupStatus::rejected}, private_data);
    if (sent) enter_time_wait(id, now);
    return sent;
  }
  Reject reject{.answered = id.incoming_ ? Answered::request : Answered::reply,
                .reason = RejectReason::by_application};
  auto put = put_private_data(reject, private_data, "a rejection");
  if (put) refuse(id, reject, now);
  return put;
}

void InBandEngine::refuse(Connection& id, Reject reject, Time now) {
  enter_time_wait(id, now);
  if (id.type_ == QpType::ud) return;
  reject.local_id = id.local_id_;
  reject.remote_id = id.remote_id_;
  send_once(id, reject);
  id.answers_duplicates_ = true;
}

Result<> InBandEngine::establish(Connection& id) {
  if (id.state_ != State::reply_received) return wrong_state("establish", id);
  enter(id, State::established);
  send_once(id, ReadyToUse{id.local_id_, id.remote_id_});
  return {};
}

void InBandEngine::notify_data(Connection& id) {
  if (id.state_ != State::reply_sent) return;
  enter(id, State::established);
  report(id, EventKind::established);
}

Result<> InBandEngine::disconnect(Connection& id, Time now) {
  if (id.type_ == QpType::ud) {
    return fail(Status::invalid_state, "cannot disconnect a UD id: it has no connection");
  }
  if (id.state_ >= State::disconnecting) return {};
  if (id.state_ < State::reply_sent) return wrong_state("disconnect", id);
  start_disconnect(id, now);
  return {};
}

void InBandEngine::start_disconnect(Connection& id, Time now) {
  enter(id, State::disconnecting);
  id.transaction_id_ = next_random() << 32 | verbs::raw(id.local_id_);
  send_until_answered(id, DisconnectRequest{id.local_id_, id.remote_id_, id.parameters_.remote_qp},
                      now);
}

void InBandEngine::release(Connection& id, Time now) {
  id.released_ = true;
  switch (id.state_) {
    case State::listening:
      listeners_.erase(id.service_id_);
      [[fallthrough]];
    case State::closed:
      return erase(id);
    case State::request_sent:
      return refuse(id, {.answered = Answered::other, .reason = RejectReason::timeout}, now);
    case State::request_received:
      std::ignore = reject(id, {}, now);  // It cannot fail in this state without data.
      return;
    case State::reply_sent:
    case State::reply_received:
    case State::established:
      // Not a REJ, even before the RTU: the peer may be established, and only a DREQ is repeated.
      return id.type_ == QpType::ud ? enter_time_wait(id, now) : start_disconnect(id, now);
    case State::disconnecting:
    case State::time_wait:
      return;
  }
}

}  // namespace weft::cm
