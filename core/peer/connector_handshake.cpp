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
Result<> activate(verbs::QueuePair& queue_pair, const cm::Connection& id) {
  verbs::QpParameters parameters = id.parameters();
  parameters.access = IBV_ACCESS_REMOTE_READ;
  return queue_pair.activate(parameters);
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
  const Terms terms{connection.serial, connection.link.label, (*trunk)->target};
  const auto id = cm_.connect({.key = peer.address.endpoint,
                               .gid = {peer.address.gid},
                               .lid = peer.address.lid,
                               .mtu = static_cast<ibv_mtu>(peer.address.mtu_log2 - 7)},
                              service_of(lane, false),
                              {.private_data = bytes_of(terms),
                               .qp_number = (*trunk)->queue->queue_pair.number(),
                               .uses_shared_receive_queue = true},
                              now);
  if (!id) {
    drop(connection, now);
    postpone(peer, {Status::again, id.error().message}, now);
    return true;
  }
  connection.id = *id;
  connection.id->context = &connection;
  return true;
}

void Connector::on_management(Peer& peer, ByteView message, Time now) {
  if (!cm_.receive(peer.address.endpoint, message, now)) ++statistics_.dropped_malformed;
  handle_events(now);
}

void Connector::handle_events(Time now) {
  while (const auto event = cm_.pop_event()) {
    if (event->kind == cm::EventKind::connect_request) {
      on_request(*event, now);
      continue;
    }
    auto& connection = *static_cast<Connection*>(event->id->context);
    Peer& peer = connection.peer;
    Terms terms;
    ByteView data = event->private_data;
    take(data, terms);
    switch (event->kind) {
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

void Connector::on_request(const cm::InBandEvent& event, Time now) {
  cm::Connection& id = *event.id;
  Peer& peer = *roster_.find(id.peer());
  const Lane lane = id.type() == verbs::QpType::rc ? Lane::rc : Lane::xrc;
  const auto refuse = [&](Terms::Refusal refusal) {
    cm_.reject(id, bytes_of(Terms{.refusal = refusal}), now);
    cm_.release(id, now);
  };
  if (closing_ || peer.inbound != nullptr || peer.connection_lane != lane) {
    return refuse(Terms::Refusal::later);
  }
  if (now < peer.rests_until) return refuse(Terms::Refusal::lossy);

  Connection& connection =
      create(peer, lane == Lane::rc ? Route::Directions::both : Route::Directions::inbound, now);
  connection.id = &id;
  id.context = &connection;
  const auto terms = prepare_to_accept(connection, load<Terms>(event.private_data.data()), now);
  if (!terms) {
    connection.id = nullptr;
    drop(connection, now);
    return refuse(terms.error().status == Status::again ? Terms::Refusal::later
                                                        : Terms::Refusal::full);
  }
  const verbs::QueuePair& own =
      lane == Lane::rc ? connection.link.queue->queue_pair : connection.target;
  cm_.accept(id,
             {.private_data = bytes_of(*terms),
              .qp_number = own.number(),
              .uses_shared_receive_queue = true},
             now);
}

Result<Connector::Terms> Connector::prepare_to_accept(Connection& connection, const Terms& asked,
                                                      Time now) {
  connection.serial = asked.serial;
  Terms terms{.serial = asked.serial, .label = connection.link.label};
  if (connection.id->type() == verbs::QpType::rc) {
    const auto trunk = create_trunk(Lane::rc, now);
    if (!trunk) return fail(trunk);
    join(connection, **trunk);
    lane_.aim(connection.link, asked.label, 0);
    const Result<> activated = activate((*trunk)->queue->queue_pair, *connection.id);
    if (!activated) return fail(activated);
    return terms;
  }

  const bool shares = asked.target != verbs::QpNumber{};
  Result<> opened = verbs::move_into(
      connection.target, lane_.open_target(shares ? std::optional(asked.target) : std::nullopt));
  if (opened && !shares) opened = activate(connection.target, *connection.id);
  if (!opened) return fail(opened);
  terms.target = connection.target.number();
  terms.xrc_queue = lane_.xrc_queue_number();
  return terms;
}

void Connector::on_response(Connection& connection, const Terms& terms, Time now) {
  Peer& peer = connection.peer;
  Trunk& trunk = *connection.trunk;
  if (trunk.target == verbs::QpNumber{}) {
    if (const auto activated = activate(trunk.queue->queue_pair, *connection.id); !activated) {
      drop(connection, now);
      return postpone(peer, activated.error(), now);
    }
    trunk.target = terms.target;
  }
  lane_.aim(connection.link, terms.label, terms.xrc_queue);
  cm_.establish(*connection.id);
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
