#include "core/peer/handshake.hpp"

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/memory/remote_buffer.hpp"

namespace weft::peer {
namespace {

using Directions = LaneSwitch::Directions;
using Kind = lane::ConnectionKind;

void report_lost_stripe(const Error& why) {
  if (why.status == Status::again) return;
  fall_back("stripe", "some large transfers use fewer rails: " + why.message);
}

}  // namespace

Handshake::Handshake(LaneChannel& cm, lane::RailSet& rails, ConnectionTable& connections,
                     PeerTable& peers, const PathManager& paths, Statistics& statistics)
    : cm_(cm),
      rails_(rails),
      connections_(connections),
      peers_(peers),
      paths_(paths),
      statistics_(statistics),
      last_serial_(random_id()) {}

Result<> Handshake::listen(const lane::EndpointAddress& self) {
  std::vector<Service> services;
  if (self.offers(Lane::rc)) services.push_back(Service::rc);
  if (self.offers(Lane::xrc)) services.push_back(Service::xrc);
  const std::size_t stripes =
      services.empty() ? 0 : std::clamp<std::size_t>(rails_.size(), 2, memory::max_stripes) - 1;
  for (std::size_t place = 0; place < stripes; ++place) services.push_back(stripe_service(place));
  for (const Service service : services) {
    auto listener = cm_.listen(service);
    if (!listener) return fail(listener);
    listeners_.push_back(std::move(*listener));
  }
  return {};
}

Handshake::Terms Handshake::terms_of(const Connection& connection) {
  const verbs::Port& port = connection.rail.port();
  const ibv_device_attr& limits = port.device->attributes();
  return {.serial = connection.link.serial,
          .label = connection.link.label,
          .path = connection.path,
          .mtu = static_cast<std::uint8_t>(port.mtu),
          .reads = static_cast<std::uint8_t>(
              std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, UINT8_MAX}))};
}

Result<> Handshake::activate(verbs::QueuePair& queue_pair, const Connection& connection,
                             const Terms& agreed) const {
  const verbs::Port& port = connection.rail.port();
  const lane::PortEntry remote = paths_.port_of(connection.peer, connection.path.remote);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    auto transition = connection.id.qp_attributes(state);
    if (!transition) return fail(transition);
    ibv_qp_attr& attributes = transition->attributes;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    attributes.port_num = port.number;
    attributes.pkey_index = port.pkey_index;
    attributes.ah_attr = port.path_to(remote.gid, remote.lid);
    attributes.path_mtu = static_cast<ibv_mtu>(agreed.mtu);
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = agreed.reads;
    if (auto moved = queue_pair.apply(*transition); !moved) {
      connection.rail.examine();
      // On RoCE the kernel looks for the neighbour here, and an outage may hide it.
      if (connection.rail.health() != lane::Rail::Health::up || queue_pair.state() == IBV_QPS_ERR ||
          moved.error().status == Status::timed_out ||
          moved.error().status == Status::unreachable) {
        moved.error().status = Status::again;
      }
      return moved;
    }
  }
  if (connection.kind == Kind::rc) connection.link.lane->receiver().on_started(queue_pair);
  return {};
}

bool Handshake::connect(Peer& peer, Time now) {
  const bool is_xrc = peer.reach.connection_lane == Lane::xrc;
  const Connection::Plan plan{is_xrc ? Kind::xrc : Kind::rc,
                              is_xrc ? Directions::outbound : Directions::both, peer.path()};
  std::uint64_t xrc_key = 0;
  if (is_xrc) {
    const lane::PortEntry remote = paths_.port_of(peer, plan.path.remote);
    xrc_key = stable_hash(fmt::format("{} {} {} {}", peer.reach.flow->details.value().xrc_group,
                                      verbs::to_string(remote.gid), remote.lid, plan.path.local));
  }
  Trunk* const shared = connections_.find_trunk(xrc_key);
  if (shared != nullptr && shared->target == verbs::QpNumber{}) return false;
  const auto trunk = shared != nullptr
                         ? shared
                         : connections_.create_trunk(rails_[plan.path.local], plan.kind, now);
  if (!trunk) {
    connections_.postpone(peer, trunk.error(), now);
    return true;
  }
  if (is_xrc) connections_.share_trunk(**trunk, xrc_key);
  request(connections_.create(peer, plan, now), **trunk, is_xrc ? Service::xrc : Service::rc, now);
  return true;
}

void Handshake::connect_stripe(Peer& peer, Path path, std::size_t place, Time now) {
  const auto trunk = connections_.create_trunk(rails_[path.local], Kind::stripe, now);
  if (trunk) {
    return request(connections_.create(peer, {Kind::stripe, Directions::both, path}, now), **trunk,
                   stripe_service(place), now);
  }
  report_lost_stripe(trunk.error());
}

void Handshake::request(Connection& connection, Trunk& trunk, Service service, Time now) {
  ConnectionTable::join(connection, trunk);
  connection.link.serial = ++last_serial_;
  connection.requesting = true;
  const Result<> resolving =
      verbs::move_into(connection.id, cm_.resolve(connection.peer, service, &connection));
  resolving ? handle_events(now) : give_up(connection, resolving.error(), now);
}

void Handshake::give_up(Connection& connection, const Error& why, Time now) {
  Peer& peer = connection.peer;
  const bool was_stripe = connection.is_stripe();
  connections_.drop(connection);
  was_stripe ? report_lost_stripe(why) : connections_.postpone(peer, why, now);
}

void Handshake::on_resolved(Connection& connection, Time now) {
  Terms terms = terms_of(connection);
  terms.target = connection.trunk->target;
  const Result<> sent = connection.id.connect(
      {.private_data = bytes_of(terms),
       .qp_number = connection.link.queue->queue_pair.number(),
       .uses_shared_receive_queue = connection.link.lane->receiver().shares_receives()});
  if (!sent) give_up(connection, {Status::again, sent.error().message}, now);
}

void Handshake::on_message(Peer& peer, ByteView message, Time now) {
  if (!cm_.receive(peer, message, now)) ++statistics_.dropped_malformed;
  handle_events(now);
}

void Handshake::on_data(Connection& connection, Time now) {
  std::ignore = connection.id.notify_data();  // It does nothing if the RTU has come.
  handle_events(now);
}

void Handshake::tick(Time now) {
  if (deadline() > now) return;
  cm_.tick(now);
  handle_events(now);
}

void Handshake::handle_events(Time now) {
  while (auto event = cm_.poll()) {
    Terms terms;
    ByteView data = event->private_data;
    take(data, terms);
    if (event->kind == cm::EventKind::connect_request) {
      on_request(std::move(event->request), terms, now);
      continue;
    }
    auto& connection = *static_cast<Connection*>(event->context);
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
      case cm::EventKind::crossed:
        connections_.drop(connection);
        break;
      case cm::EventKind::unreachable:
        peers_.fail(connection.peer, Status::timed_out,
                    "it answered no connection request within FI_WEFT_PEER_TIMEOUT; check that it "
                    "runs, and the network with `weft doctor`");
        break;
      default:
        break;
    }
  }
}

void Handshake::on_request(cm::Id id, const Terms& asked, Time now) {
  Peer& peer = cm_.requester(id);
  const Service service = LaneChannel::service_of(id);
  const Path path{asked.path.remote, asked.path.local};
  Connection::Plan plan{Kind::stripe, Directions::both, path};
  if (service == Service::rc) plan.kind = Kind::rc;
  if (service == Service::xrc) plan = {Kind::xrc, Directions::inbound, path};
  const bool has_place =
      plan.kind == Kind::stripe
          ? peer.connections.stripes.size() + 1 < memory::max_stripes
          : peer.connections.inbound == nullptr &&
                peer.reach.connection_lane == (plan.kind == Kind::rc ? Lane::rc : Lane::xrc);
  if (!accepting_ || !has_place || !paths_.is_open(peer, path)) {
    return refuse(id, Terms::Refusal::later);
  }
  if (now < peer.promotion.rests_until) return refuse(id, Terms::Refusal::lossy);

  Connection& connection = connections_.create(peer, plan, now);
  connection.link.serial = asked.serial;
  connection.id = std::move(id);
  connection.id.set_context(&connection);
  const auto terms = prepare_to_accept(connection, asked, now);
  if (!terms) {
    const bool may_pass = terms.error().status == Status::again;
    refuse(connection.id, may_pass ? Terms::Refusal::later : Terms::Refusal::full);
    return connections_.drop(connection);
  }
  const verbs::QueuePair& own =
      plan.kind == Kind::xrc ? connection.target : connection.link.queue->queue_pair;
  const Result<> accepted = connection.id.accept(
      {.private_data = bytes_of(*terms),
       .qp_number = own.number(),
       .uses_shared_receive_queue = connection.link.lane->receiver().shares_receives()});
  if (!accepted) connections_.drop(connection);  // That rejects it, and the peer asks again.
}

void Handshake::refuse(cm::Id& request, Terms::Refusal refusal) {
  // If this fails, destroying the id still rejects the request, without the reason.
  std::ignore = request.reject(bytes_of(Terms{.refusal = refusal}));
}

Result<Handshake::Terms> Handshake::prepare_to_accept(Connection& connection, const Terms& asked,
                                                      Time now) {
  Terms terms = terms_of(connection);
  terms.mtu = std::min(terms.mtu, asked.mtu);
  terms.reads = std::min(terms.reads, asked.reads);
  if (connection.kind != Kind::xrc) {
    const auto trunk = connections_.create_trunk(connection.rail, connection.kind, now);
    if (!trunk) return fail(trunk);
    ConnectionTable::join(connection, **trunk);
    lane::ConnectedLane::aim(connection.link, asked.label, 0);
    const Result<> activated = activate((*trunk)->queue->queue_pair, connection, terms);
    if (!activated) return fail(activated);
    return terms;
  }

  lane::ConnectedReceiver& receiver = connection.link.lane->receiver();
  const bool shares = asked.target != verbs::QpNumber{};
  Result<> opened = verbs::move_into(
      connection.target, receiver.open_target(shares ? std::optional(asked.target) : std::nullopt));
  // The neighbours that held the queue pair may just have let go of it.
  if (!opened && shares) opened.error().status = Status::again;
  if (opened && !shares) opened = activate(connection.target, connection, terms);
  if (!opened) return fail(opened);
  terms.target = connection.target.number();
  terms.xrc_queue = receiver.xrc_queue_number();
  return terms;
}

void Handshake::on_response(Connection& connection, const Terms& terms, Time now) {
  Trunk& trunk = *connection.trunk;
  connection.requesting = false;
  if (trunk.target == verbs::QpNumber{}) {
    const Result<> activated = activate(trunk.queue->queue_pair, connection, terms);
    if (!activated) return give_up(connection, activated.error(), now);
    trunk.target = terms.target;
  }
  lane::ConnectedLane::aim(connection.link, terms.label, terms.xrc_queue);
  const Result<> established = connection.id.establish();
  established ? on_established(connection) : give_up(connection, established.error(), now);
}

void Handshake::on_established(Connection& connection) {
  ++statistics_.connections_opened;
  connection.peer.connections.stripes_opened += connection.is_stripe() ? 1 : 0;
  connection.traffic.on_established();
  connections_.schedule(connection);
}

void Handshake::on_rejected(Connection& connection, const Terms& terms, Time now) {
  Peer& peer = connection.peer;
  if (!connection.requesting || terms.refusal == Terms::Refusal::none) {
    return connections_.drop(connection);
  }
  if (terms.refusal == Terms::Refusal::full) {
    return give_up(connection,
                   {Status::in_use,
                    "a peer has no room for another connection; raise FI_WEFT_MAX_CONNECTIONS if "
                    "that is its limit"},
                   now);
  }
  // The peer may be unable to open the XRC receive QP, so its next request is for a new one.
  if (Trunk& trunk = *connection.trunk; trunk.target != verbs::QpNumber{}) {
    connections_.stop_sharing(trunk);
  }
  give_up(connection, {Status::again, {}}, now);
  // The peer has said why.
  if (terms.refusal == Terms::Refusal::lossy && peer.reach.may_use_ud) {
    peer.promotion.not_before = now + std::chrono::seconds(5);
  }
}

}  // namespace weft::peer
