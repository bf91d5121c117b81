#include "core/peer/connection_table.hpp"

#include <algorithm>
#include <atomic>

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// MAX_CONNECTIONS is for the process, and an MPI library opens several endpoints.
std::atomic<std::uint32_t> trunks_in_process{0};
/// Set by an endpoint at the limit that has no idle connection itself.
std::atomic<bool> room_wanted{false};

constexpr std::uint8_t most_doublings = 5;

bool holds_target(const Connection* connection) {
  return connection->traffic.established() && !connection->disconnecting;
}

/// Whether the HCA may yet read or write memory for it.
bool uses_memory(const Connection& connection) {
  return connection.link.rdma_requests != 0 ||
         (connection.link.log != nullptr && connection.link.log->buffers() != 0);
}

}  // namespace

ConnectionTable::~ConnectionTable() { trunks_in_process -= trunks_.size(); }

Connection& ConnectionTable::create(Peer& peer, const Connection::Plan& plan, Time now) {
  Connection& connection = connections_.emplace_back(peer, rails_[plan.path.local], plan);
  connection.created = connection.idle_since = now;
  lane::ConnectedLink& link = connection.link;
  link.owner = &peer;
  link.lane = &connection.rail.connected();
  Connections& own = peer.connections;
  if (connection.is_stripe()) {
    own.stripes.push_back(&connection);
    return connection;
  }
  if (plan.directions != LaneSwitch::Directions::outbound) {
    own.inbound = &connection;
    connection.last_received = link.received = own.received;
    link.lane->receiver().add(link);
  }
  if (plan.directions != LaneSwitch::Directions::inbound) {
    own.outbound = &connection;
    own.link = &link;
    link.log = &peer.recovery.replay.log();
  }
  return connection;
}

Result<Trunk*> ConnectionTable::create_trunk(lane::Rail& rail, lane::ConnectionKind kind,
                                             Time now) {
  if (++trunks_in_process > settings_.max_connections) {
    --trunks_in_process;
    const bool displaces = kind != lane::ConnectionKind::stripe;
    const bool making_room = displaces && make_room(now);
    if (displaces) room_wanted = !making_room;
    return fail(making_room ? Status::again : Status::in_use,
                "this process has its limit of {} connections; raise FI_WEFT_MAX_CONNECTIONS",
                settings_.max_connections);
  }
  auto queue = rail.connected().create_queue(kind);
  if (!queue) {
    --trunks_in_process;
    if (queue.error().status == Status::device_error) rail.examine();
    if (rail.health() != lane::Rail::Health::up) queue.error().status = Status::again;
    return fail(queue);
  }
  Trunk& trunk = trunks_.emplace_back(Trunk{&rail, *queue});
  trunk.queue->owner = &trunk;
  statistics_.connections_peak =
      std::max<std::uint64_t>(statistics_.connections_peak, trunks_.size());
  return &trunk;
}

// Only long-idle connections give way: evicting the least recently used would thrash under
// all-to-all. True if room is being made.
bool ConnectionTable::make_room(Time now) {
  Trunk* idlest = nullptr;
  Time longest = now - settings_.idle_timeout;
  for (Trunk& trunk : trunks_) {
    Time last_used{};
    bool closing = true;
    for (const Connection* connection : trunk.connections) {
      const bool is_idle = connection->traffic.settled() && !connection->was_used();
      last_used = std::max(last_used, is_idle ? connection->idle_since : now);
      closing &= connection->traffic.closing();
    }
    if (closing) return true;
    if (last_used <= longest) {
      longest = last_used;
      idlest = &trunk;
    }
  }
  if (idlest == nullptr) return false;
  ++statistics_.connections_closed;
  for (Connection* connection : idlest->connections) close(*connection);
  return true;
}

Trunk* ConnectionTable::find_trunk(std::uint64_t xrc_key) const {
  const auto found = trunk_by_key_.find(xrc_key);
  return found == trunk_by_key_.end() ? nullptr : found->second;
}

void ConnectionTable::share_trunk(Trunk& trunk, std::uint64_t xrc_key) {
  trunk.xrc_key = xrc_key;
  trunk_by_key_[xrc_key] = &trunk;
}

void ConnectionTable::join(Connection& connection, Trunk& trunk) {
  connection.trunk = &trunk;
  connection.link.queue = trunk.queue;
  trunk.connections.push_back(&connection);
}

void ConnectionTable::close(Connection& connection) {
  connection.traffic.on_close_wanted();
  schedule(connection);
}

void ConnectionTable::drop(Connection& connection, std::string_view cause) {
  Trunk* trunk = connection.trunk;
  if (trunk != nullptr && (trunk->connections.size() == 1 || uses_memory(connection))) {
    return drop_all_on(*trunk, cause);
  }
  if (trunk != nullptr) std::erase(trunk->connections, &connection);
  remove(connection, cause);
  if (trunk != nullptr) retire_if_unheld(*trunk);
}

// One drop may take other connections along, so each search starts anew.
void ConnectionTable::drop_if(const std::function<bool(const Connection&)>& condition) {
  for (;;) {
    const auto found = std::ranges::find_if(connections_, condition);
    if (found == connections_.end()) return;
    drop(*found);
  }
}

// The queue pair goes first: the replay frees buffers that it may be sending from.
void ConnectionTable::drop_all_on(Trunk& trunk, std::string_view cause) {
  const std::vector<Connection*> connections = std::move(trunk.connections);
  const Connection& first = *connections.front();
  for (Connection* connection : connections) {
    const lane::ConnectedLink& link = connection->link;
    if (link.rdma_writes != 0) replayer_.on_writes_lost(connection->peer, link.serial);
  }
  trunk.queue->drained = first.requesting || first.traffic.has_finished();
  trunk.rail->connected().destroy(*trunk.queue);
  stop_sharing(trunk);
  trunks_.remove_if([&](const Trunk& other) { return &other == &trunk; });
  --trunks_in_process;
  for (Connection* connection : connections) remove(*connection, cause);
}

void ConnectionTable::remove(Connection& connection, std::string_view cause) {
  Peer& peer = connection.peer;
  Connections& own = peer.connections;
  peers_.account(peer);
  own.ended += connection.trunk != nullptr && connection.traffic.established() ? 1 : 0;
  std::erase(own.stripes, &connection);
  if (own.inbound == &connection) {
    connection.link.lane->receiver().remove(connection.link);
    own.received = connection.link.received;
    own.inbound = nullptr;
  }
  if (own.outbound == &connection) {
    peers_.set_outlet(peer, Outlet::none);
    own.outbound = nullptr;
    own.link = nullptr;
    peer.reach.flow->is_awaited = false;
    replayer_.on_connection_lost(peer, connection.link.serial, cause);
    peers_.choose_outlet(peer);
  }
  connections_.remove_if([&](const Connection& other) { return &other == &connection; });
}

// An XRC receive QP dies with its last holder, after which its number may name another. So once
// no peer is sure to hold it, those about to share it start over.
void ConnectionTable::retire_if_unheld(Trunk& trunk) {
  if (std::ranges::any_of(trunk.connections, holds_target)) return;
  stop_sharing(trunk);
  const auto joining = std::ranges::find_if(
      trunk.connections, [](const Connection* other) { return !other->traffic.established(); });
  if (joining == trunk.connections.end()) return;
  Peer& peer = (*joining)->peer;
  drop(**joining);  // Comes back here for the next one.
  want(peer);
}

void ConnectionTable::want(Peer& peer) {
  peer.promotion.datagrams_left = std::max(settings_.connect_after, 1U);
  if (!peer.reach.connection_lane || peer.connections.outbound != nullptr || peer.failed()) return;
  if (!std::exchange(peer.promotion.is_queued, true)) wanting_.push_back(&peer);
}

void ConnectionTable::postpone(Peer& peer, const Error& why, Time now) {
  if (why.status == Status::again) {
    peer.promotion.not_before = now + connect_retry;
    return want(peer);
  }
  if (!peer.reach.may_use_ud) {
    return peers_.fail(peer, Status::unreachable, why.message + ", or add ud to FI_WEFT_LANES");
  }
  // The peer is asked again when it is next found busy after this.
  peer.promotion.not_before =
      now + std::max<Duration>(settings_.idle_timeout / 4, 2 * connect_retry);
  const bool at_limit = why.status == Status::in_use;
  if (at_limit && settings_.max_connections == 0) return;
  fall_back(at_limit ? "connection_limit" : "queue_pair",
            "some peers stay on the ud lane: " + why.message);
}

void ConnectionTable::rest(Peer& peer, Duration first, Time now) {
  Promotion& promotion = peer.promotion;
  if (!peer.reach.may_use_ud) return;
  promotion.rests_until = promotion.not_before = now + first * (1U << promotion.rests);
  promotion.rests = std::min<std::uint8_t>(promotion.rests + 1, most_doublings);
}

void ConnectionTable::housekeep(Time now) {
  for (Connection& connection : connections_) {
    Peer& peer = connection.peer;
    if (connection.was_used()) connection.idle_since = now;
    peer.reach.flow->heard |= connection.link.received != connection.last_received;
    peer.silence.awaited |= !connection.traffic.settled();
    peer.promotion.stripes_planned = false;
    connection.last_request = connection.link.request.wr_id;
    connection.last_received = connection.link.received;
    connection.lent = false;
  }
  if (room_wanted && make_room(now)) room_wanted = false;
}

}  // namespace weft::peer
