// The connector's side of the CM: its queue pairs are self-managed.
//
// For XRC, the first peer on a node creates the receive QP, and later ones are given its number
// and open it before they accept. Each then replies with the number of its own SRQ.
#include "core/peer/connector.hpp"

namespace weft::peer {
namespace {

template <typename T>
ByteView bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// Weft only ever reads from a peer, so no connection lets a peer write.
Result<> activate(verbs::QueuePair& queue_pair, const cm::Id& id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    auto transition = id.qp_attributes(state);
    if (!transition) return fail(transition);
    transition->attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    if (auto moved = queue_pair.apply(*transition); !moved) return moved;
  }
  return {};
}

}  // namespace

// False if it must wait for another connection to the same node.
bool Connector::try_connect(Peer& peer, Time now) {
  const Lane lane = peer.connection_lane.value_or(Lane::rc);
  const std::uint64_t domain = lane == Lane::xrc ? peer.address.xrc_domain : 0;
  const auto shared = trunk_by_domain_.find(domain);
  if (shared != trunk_by_domain_.end() && shared->second->target == verbs::QpNumber{}) return false;
  const auto trunk = shared != trunk_by_domain_.end() ? shared->second : create_trunk(lane, now);
  if (!trunk) {
    postpone(peer, trunk.error(), now);
    return true;
  }
  if (domain != 0) {
    (*trunk)->xrc_domain = domain;
    trunk_by_domain_[domain] = *trunk;
  }

  Connection& connection =
      create(peer, lane == Lane::rc ? Route::Directions::both : Route::Directions::outbound, now);
  join(connection, **trunk);
  connection.serial = ++last_serial_;
  connection.requesting = true;
  const Result<> resolving = verbs::move_into(connection.id, cm_.resolve(peer, lane, &connection));
  if (resolving) {
    handle_events(now);
  } else {
    drop(connection, now);
    postpone(peer, resolving.error(), now);
  }
  return true;
}

void Connector::on_resolved(Connection& connection, Time now) {
  Peer& peer = connection.peer;
  const Trunk& trunk = *connection.trunk;
  const Terms terms{connection.serial, connection.link.label, trunk.target};
  const Result<> sent =
      connection.id.connect({.private_data = bytes_of(terms),
                             .qp_number = trunk.queue->queue_pair.number(),
                             .uses_shared_receive_queue = lane_.shares_receives()});
  if (sent) return;
  drop(connection, now);
  postpone(peer, {Status::again, sent.error().message}, now);
}

void Connector::on_management(Peer& peer, ByteView message, Time now) {
  if (!cm_.receive(peer, message, now)) ++statistics_.dropped_malformed;
  handle_events(now);
}

void Connector::handle_events(Time now) {
  while (auto event = cm_.poll()) {
    Terms terms;
    ByteView data = event->private_data;
    take(data, terms);
    if (event->kind == cm::EventKind::connect_request) {
      on_request(std::move(event->request), terms, now);
      continue;
    }
    auto& connection = *static_cast<Connection*>(event->context);
    Peer& peer = connection.peer;
    switch (event->kind) {
      case cm::EventKind::address_resolved:
        on_resolved(connection, now);
        break;
      case cm::EventKind::connect_response:
        on_response(connection, terms, now);
        break;
      case cm::EventKind::established:
        on_established(connection);
        break;
      case cm::EventKind::rejected:
        on_rejected(connection, terms, now);
        break;
      case cm::EventKind::disconnected:
        on_disconnected(connection, now);
        break;
      case cm::EventKind::crossed:
        drop(connection, now);
        break;
      case cm::EventKind::unreachable:
        drop(connection, now);
        roster_.fail(peer, Status::timed_out,
                     "it answered no connection request within FI_WEFT_PEER_TIMEOUT; check that "
                     "it runs, and the network with `weft doctor`");
        break;
      default:
        break;
    }
  }
}

void Connector::on_request(cm::Id id, const Terms& asked, Time now) {
  Peer& peer = cm_.requester(id);
  const Lane lane = id.type() == verbs::QpType::rc ? Lane::rc : Lane::xrc;
  if (closing_ || peer.inbound != nullptr || peer.connection_lane != lane) {
    return refuse(id, Terms::Refusal::later);
  }
  if (now < peer.rests_until) return refuse(id, Terms::Refusal::lossy);

  Connection& connection =
      create(peer, lane == Lane::rc ? Route::Directions::both : Route::Directions::inbound, now);
  connection.id = std::move(id);
  connection.id.set_context(&connection);
  const auto terms = prepare_to_accept(connection, asked, now);
  if (!terms) {
    const bool may_pass = terms.error().status == Status::again;
    refuse(connection.id, may_pass ? Terms::Refusal::later : Terms::Refusal::full);
    return drop(connection, now);
  }
  const verbs::QueuePair& own =
      lane == Lane::rc ? connection.link.queue->queue_pair : connection.target;
  const Result<> accepted =
      connection.id.accept({.private_data = bytes_of(*terms),
                            .qp_number = own.number(),
                            .uses_shared_receive_queue = lane_.shares_receives()});
  if (!accepted) drop(connection, now);  // That rejects the request, and the peer asks again.
}

void Connector::refuse(cm::Id& request, Terms::Refusal refusal) {
  // If this fails, destroying the id still rejects the request, without the reason.
  std::ignore = request.reject(bytes_of(Terms{.refusal = refusal}));
}

Result<Connector::Terms> Connector::prepare_to_accept(Connection& connection, const Terms& asked,
                                                      Time now) {
  connection.serial = asked.serial;
  Terms terms{.serial = asked.serial, .label = connection.link.label};
  if (connection.id.type() == verbs::QpType::rc) {
    const auto trunk = create_trunk(Lane::rc, now);
    if (!trunk) return fail(trunk);
    join(connection, **trunk);
    lane_.aim(connection.link, asked.label, 0);
    const Result<> activated = activate((*trunk)->queue->queue_pair, connection.id);
    if (!activated) return fail(activated);
    lane_.start_receiving(*(*trunk)->queue);
    return terms;
  }

  const bool shares = asked.target != verbs::QpNumber{};
  Result<> opened = verbs::move_into(
      connection.target, lane_.open_target(shares ? std::optional(asked.target) : std::nullopt));
  if (opened && !shares) opened = activate(connection.target, connection.id);
  if (!opened) return fail(opened);
  terms.target = connection.target.number();
  terms.xrc_queue = lane_.xrc_queue_number();
  return terms;
}

void Connector::on_response(Connection& connection, const Terms& terms, Time now) {
  Peer& peer = connection.peer;
  Trunk& trunk = *connection.trunk;
  connection.requesting = false;
  if (trunk.target == verbs::QpNumber{}) {
    if (const auto activated = activate(trunk.queue->queue_pair, connection.id); !activated) {
      drop(connection, now);
      return postpone(peer, activated.error(), now);
    }
    lane_.start_receiving(*trunk.queue);
    trunk.target = terms.target;
  }
  lane_.aim(connection.link, terms.label, terms.xrc_queue);
  if (const Result<> established = connection.id.establish(); !established) {
    drop(connection, now);
    return postpone(peer, established.error(), now);
  }
  on_established(connection);
}

void Connector::on_established(Connection& connection) {
  ++statistics_.connections_opened;
  connection.route.on_established();
  stir(connection);
}

void Connector::on_rejected(Connection& connection, const Terms& terms, Time now) {
  Peer& peer = connection.peer;
  const bool was_ours = peer.outbound == &connection && terms.refusal != Terms::Refusal::none;
  drop(connection, now);
  if (!was_ours) return;
  if (terms.refusal == Terms::Refusal::lossy && peer.may_use_ud) {
    peer.rests_until = now + std::chrono::seconds(5);  // The peer has said why.
    return;
  }
  postpone(peer,
           terms.refusal == Terms::Refusal::later
               ? Error{Status::again, {}}
               : Error{Status::in_use,
                       "a peer has no room for another connection; raise FI_WEFT_MAX_CONNECTIONS "
                       "if that is its limit"},
           now);
}

void Connector::on_disconnected(Connection& connection, Time now) {
  if (connection.route.may_end()) return drop(connection, now);
  roster_.fail(connection.peer, Status::peer_failed,
               "it ended the connection early; look for its own error message");
}

}  // namespace weft::peer
