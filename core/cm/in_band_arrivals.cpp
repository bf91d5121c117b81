// What the in-band engine does with each message. A handler returns false if it is malformed.

#include <algorithm>

#include "core/cm/in_band_engine.hpp"

namespace weft::cm {
namespace {

/// The type of the listener that can serve a request.
std::optional<QpType> serving_type(const Request& request) {
  if (request.transport == TransportType::rc) return QpType::rc;
  if (request.transport == TransportType::uc) return QpType::uc;
  const bool is_xrc = request.transport == TransportType::extended &&
                      request.extended_transport == extended_transport_xrc;
  return is_xrc ? std::optional(QpType::xrc_receive) : std::nullopt;
}

bool is_mtu(unsigned code) { return code >= IBV_MTU_256 && code <= IBV_MTU_4096; }

/// Takes what a request or a reply says about the peer's QP.
void adopt_peer_qp(verbs::QpParameters& parameters, const auto& message) {
  parameters.remote_qp = message.qp_number;
  parameters.send_psn = message.starting_psn;
  parameters.rnr_retry = message.rnr_retry;
  parameters.responder_resources =
      std::min(parameters.responder_resources, message.initiator_depth);
  parameters.initiator_depth = std::min(parameters.initiator_depth, message.responder_resources);
}

}  // namespace

bool InBandEngine::receive(PeerKey peer, std::span<const std::byte> mad, Time now) {
  const auto message = decode(mad);
  const auto handle = [&](const auto& body) {
    return on(body, {peer, message->transaction_id, now});
  };
  if (message && std::visit(handle, message->body)) return true;
  ++counters_.malformed;
  return false;
}

void InBandEngine::answer(const Arrival& arrival, const MessageBody& body) const {
  options_.send(arrival.peer, encode({.transaction_id = arrival.transaction_id, .body = body}));
}

void InBandEngine::send_receipt(const Connection& id, Answered answered) {
  answer({id.peer_, id.transaction_id_},
         Receipt{id.local_id_, id.remote_id_, answered, timeout_exponent(options_.patience)});
}

bool InBandEngine::answer_if_duplicate(CommunicationId remote_id, const Arrival& arrival) {
  Connection* id = find_incoming(remote_id, arrival.peer);
  if (id == nullptr) return false;
  if (id->state_ == State::request_received && id->type_ != QpType::ud) {
    send_receipt(*id, Answered::request);
  } else if (id->state_ == State::reply_sent || id->answers_duplicates_) {
    resend(*id);
    if (id->state_ == State::time_wait) enter_time_wait(*id, arrival.now);
  }
  return true;
}

/// Whether a request may proceed, given what else this side has with the same peer.
bool InBandEngine::make_way(const Connection& listener, const Arrival& arrival) {
  if (listener.backlog_room_ == 0) return false;
  const auto found = exclusive_.find({arrival.peer, listener.service_id_});
  if (!listener.exclusive_ || found == exclusive_.end()) return true;
  // Past request_sent, the arrival is a loser's late copy, or has overtaken the DREQ that will
  // make room for its next copy.
  Connection& own = *found->second;
  if (own.state_ != State::request_sent || options_.self > arrival.peer) return false;
  ++counters_.crossings;
  enter_time_wait(own, arrival.now);
  report(own, EventKind::crossed);
  return true;
}

Connection& InBandEngine::admit(Connection& listener, CommunicationId remote_id,
                                const Arrival& arrival) {
  Connection& id =
      create({listener.service_id_, listener.type_, listener.exclusive_, listener.parameters_.qkey},
             State::request_received, arrival.peer);
  id.context = listener.context;
  id.incoming_ = true;
  id.remote_id_ = remote_id;
  id.listener_ = listener.local_id_;
  id.transaction_id_ = arrival.transaction_id;
  incoming_[{arrival.peer, remote_id}] = &id;
  --listener.backlog_room_;
  return id;
}

void InBandEngine::adopt_path(Connection& id, const Request& request) {
  verbs::QpParameters& parameters = id.parameters_;
  parameters.path = options_.port.path_to(request.primary.local_gid, request.primary.local_lid);
  parameters.mtu = static_cast<ibv_mtu>(request.mtu);
  parameters.ack_timeout = request.primary.ack_timeout;
  parameters.retry_count = request.retry_count;
}

bool InBandEngine::on(const Request& request, const Arrival& arrival) {
  if (request.local_id == CommunicationId{} || !is_mtu(request.mtu)) return false;
  if (answer_if_duplicate(request.local_id, arrival)) return true;

  Connection* listener = find_listener(request.service_id);
  Reject reject{.remote_id = request.local_id};
  if (listener == nullptr) {
    reject.reason = RejectReason::no_listener;
  } else if (serving_type(request) != listener->type_) {
    reject.reason = RejectReason::wrong_qp_type;
  } else if (request.mtu > options_.port.mtu) {
    reject.reason = RejectReason::invalid_mtu;
    reject.information_length = 1;
    reject.information[0] = static_cast<std::byte>(options_.port.mtu << 4);
  } else if (make_way(*listener, arrival)) {
    Connection& id = admit(*listener, request.local_id, arrival);
    adopt_path(id, request);
    adopt_peer_qp(id.parameters_, request);
    report(id, EventKind::connect_request, request.private_data);
  }
  if (reject.reason != RejectReason::none) answer(arrival, reject);
  return true;
}

bool InBandEngine::on(const Receipt& receipt, const Arrival& arrival) {
  Connection* id = find(receipt.remote_id, receipt.local_id, arrival.peer);
  const State waiting =
      receipt.answered == Answered::request ? State::request_sent : State::reply_sent;
  // Only the first receipt counts, so a peer that never decides cannot hold this side for ever.
  if (id == nullptr || id->state_ != waiting || std::exchange(id->receipt_seen_, true)) return true;
  id->give_up_ = std::max(id->give_up_, arrival.now + timeout_of(receipt.service_timeout));
  // The peer has the message and is busy: more copies would only slow it.
  id->retry_interval_ = options_.longest_retry;
  schedule_retry(*id, arrival.now);
  return true;
}

void InBandEngine::lower_mtu(Connection& id, const Reject& reject, Time now) {
  const unsigned mtu = verbs::raw(reject.information[0]) >> 4;
  auto sent = decode(id.last_sent_);
  if (!sent || !is_mtu(mtu) || mtu >= id.parameters_.mtu) return;
  id.parameters_.mtu = static_cast<ibv_mtu>(mtu);
  std::get<Request>(sent->body).mtu = static_cast<std::uint8_t>(mtu);
  send_until_answered(id, sent->body, now);
}

bool InBandEngine::on(const Reject& reject, const Arrival& arrival) {
  // A requester that gives up before any reply knows only its own id.
  Connection* id = reject.remote_id == CommunicationId{}
                       ? find_incoming(reject.local_id, arrival.peer)
                       : find(reject.remote_id, reject.local_id, arrival.peer);
  if (id == nullptr || id->type_ == QpType::ud || id->state_ >= State::time_wait) return true;
  if (id->state_ == State::request_sent && reject.reason == RejectReason::invalid_mtu) {
    lower_mtu(*id, reject, arrival.now);
    return true;
  }
  const bool was_connected = id->state_ >= State::established;
  enter_time_wait(*id, arrival.now);
  report(*id, was_connected ? EventKind::disconnected : EventKind::rejected, reject.private_data,
         reject.reason);
  return true;
}

bool InBandEngine::on(const Reply& reply, const Arrival& arrival) {
  if (reply.local_id == CommunicationId{}) return false;
  Connection* id = find(reply.remote_id, reply.local_id, arrival.peer);
  if (id != nullptr && id->incoming_) return false;
  if (id != nullptr && (id->answers_duplicates_ || id->state_ == State::established)) {
    resend(*id);
  } else if (id == nullptr || id->state_ >= State::time_wait) {
    answer(arrival, Reject{.local_id = reply.remote_id,
                           .remote_id = reply.local_id,
                           .answered = Answered::reply,
                           .reason = RejectReason::stale_connection});
  } else if (id->state_ == State::request_sent) {
    enter(*id, State::reply_received);
    id->remote_id_ = reply.local_id;
    adopt_peer_qp(id->parameters_, reply);
    if (id->type_ == QpType::xrc_send) id->parameters_.remote_qp = reply.ee_context;
    report(*id, EventKind::connect_response, reply.private_data);
  } else if (id->state_ == State::reply_received) {
    send_receipt(*id, Answered::reply);
  }
  return true;
}

bool InBandEngine::on(const ReadyToUse& ready, const Arrival& arrival) {
  if (Connection* id = find(ready.remote_id, ready.local_id, arrival.peer)) notify_data(*id);
  return true;
}

bool InBandEngine::on(const DisconnectRequest& request, const Arrival& arrival) {
  // Even for an unknown id: the first reply may have been lost long ago.
  answer(arrival, DisconnectReply{request.remote_id, request.local_id});
  Connection* id = find(request.remote_id, request.local_id, arrival.peer);
  if (id == nullptr || id->state_ >= State::time_wait) return true;
  const bool reply_was_lost = id->state_ == State::request_sent;
  enter_time_wait(*id, arrival.now);
  if (reply_was_lost) {
    report(*id, EventKind::rejected, {}, RejectReason::by_application);
  } else {
    report(*id, EventKind::disconnected);
  }
  return true;
}

bool InBandEngine::on(const DisconnectReply& reply, const Arrival& arrival) {
  Connection* id = find(reply.remote_id, reply.local_id, arrival.peer);
  if (id == nullptr || id->state_ != State::disconnecting) return true;
  enter_time_wait(*id, arrival.now);
  report(*id, EventKind::disconnected);
  return true;
}

bool InBandEngine::on(const LookupRequest& request, const Arrival& arrival) {
  if (request.request_id == CommunicationId{}) return false;
  if (answer_if_duplicate(request.request_id, arrival)) return true;
  Connection* listener = find_listener(request.service_id);
  if (listener == nullptr || listener->type_ != QpType::ud) {
    const auto status = listener == nullptr ? LookupStatus::no_listener : LookupStatus::no_qp;
    answer(arrival, LookupReply{.request_id = request.request_id,
                                .status = status,
                                .service_id = request.service_id});
  } else if (make_way(*listener, arrival)) {
    report(admit(*listener, request.request_id, arrival), EventKind::connect_request,
           request.private_data);
  }
  return true;
}

bool InBandEngine::on(const LookupReply& reply, const Arrival& arrival) {
  Connection* id = find(reply.request_id, arrival.peer);
  if (id == nullptr || id->type_ != QpType::ud || id->state_ != State::request_sent) return true;
  if (reply.status == LookupStatus::valid) {
    enter(*id, State::established);
    id->parameters_.remote_qp = reply.qp_number;
    id->parameters_.qkey = reply.qkey;
    report(*id, EventKind::established, reply.private_data);
  } else {
    enter(*id, State::closed);
    report(*id, EventKind::rejected, reply.private_data, reason_of(reply.status));
  }
  return true;
}

}  // namespace weft::cm
