#include "core/peer/connector.hpp"

#include <algorithm>
#include <atomic>

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// MAX_CONNECTIONS is for the process, and an MPI library opens several endpoints.
std::atomic<std::uint32_t> trunks_in_process{0};
/// Set by an endpoint at the limit that has no idle connection itself.
std::atomic<bool> room_wanted{false};

constexpr Duration soon = std::chrono::milliseconds(10);

bool holds_target(const Connection* connection) {
  return connection->route.established() && !connection->disconnecting;
}

}  // namespace

Connector::Connector(lane::Hca& hca, Roster& roster, const lane::EndpointAddress& self,
                     const Settings& settings, Statistics& statistics)
    : hca_(hca),
      lane_(hca.connected()),
      roster_(roster),
      settings_(settings),
      statistics_(statistics),
      cm_(hca, roster, self, settings),
      last_serial_(static_cast<std::uint32_t>(self.endpoint)) {}

Result<> Connector::listen(const lane::EndpointAddress& self) {
  for (const Lane lane : {Lane::rc, Lane::xrc}) {
    if (!self.offers(lane)) continue;
    auto listener = cm_.listen(lane);
    if (!listener) return fail(listener);
    listeners_.push_back(std::move(*listener));
  }
  return {};
}

Connector::~Connector() { trunks_in_process -= trunks_.size(); }

void Connector::want(Peer& peer) {
  peer.datagrams_until_busy = std::max(settings_.connect_after, 1U);
  if (!peer.connection_lane || peer.outbound != nullptr || closing_) return;
  if (!std::exchange(peer.wants_connection, true)) wanting_.push_back(&peer);
}

Connection& Connector::create(Peer& peer, Route::Directions directions, Time now) {
  Connection& connection = connections_.emplace_back(peer, directions);
  connection.link.owner = &peer;
  connection.idle_since = now;
  lane_.add(connection.link);
  if (directions != Route::Directions::outbound) peer.inbound = &connection;
  if (directions != Route::Directions::inbound) {
    peer.outbound = &connection;
    peer.link = &connection.link;
  }
  return connection;
}

Result<Trunk*> Connector::create_trunk(Lane lane, Time now) {
  if (++trunks_in_process > settings_.max_connections) {
    --trunks_in_process;
    const bool making_room = make_room(now);
    room_wanted = !making_room;
    return fail(making_room ? Status::again : Status::in_use,
                "this process has its limit of {} connections; raise FI_WEFT_MAX_CONNECTIONS",
                settings_.max_connections);
  }
  auto queue = lane_.create_queue(lane);
  if (!queue) {
    --trunks_in_process;
    return fail(queue);
  }
  Trunk& trunk = trunks_.emplace_back(Trunk{*queue});
  trunk.queue->owner = &trunk;
  statistics_.connections_peak =
      std::max<std::uint64_t>(statistics_.connections_peak, trunks_.size());
  return &trunk;
}

// Only long-idle connections give way: evicting the least recently used would thrash under
// all-to-all. True if room is being made.
bool Connector::make_room(Time now) {
  Trunk* idlest = nullptr;
  Time longest = now - settings_.idle_timeout;
  for (Trunk& trunk : trunks_) {
    Time last_used{};
    bool closing = true;
    for (const Connection* connection : trunk.connections) {
      last_used = std::max(last_used, connection->route.settled() ? connection->idle_since : now);
      if (connection->link.heard || connection->link.request.wr_id != connection->last_request) {
        last_used = now;
      }
      closing &= connection->route.closing();
    }
    if (closing) return true;
    if (last_used <= longest) {
      longest = last_used;
      idlest = &trunk;
    }
  }
  if (idlest == nullptr) return false;
  ++statistics_.connections_closed;
  for (Connection* connection : idlest->connections) {
    connection->route.on_close_wanted();
    stir(*connection);
  }
  return true;
}

void Connector::join(Connection& connection, Trunk& trunk) {
  connection.trunk = &trunk;
  connection.link.queue = trunk.queue;
  trunk.connections.push_back(&connection);
}

void Connector::drop(Connection& connection, Time now) {
  Peer& peer = connection.peer;
  Trunk* trunk = connection.trunk;
  connection.id = {};
  lane_.remove(connection.link);
  if (peer.inbound == &connection) peer.inbound = nullptr;
  if (peer.outbound == &connection) {
    peer.outbound = nullptr;
    peer.link = nullptr;
    update_path(peer);
  }
  if (trunk != nullptr) std::erase(trunk->connections, &connection);
  connections_.remove_if([&](const Connection& other) { return &other == &connection; });
  if (trunk == nullptr) return;
  if (!trunk->connections.empty()) return retire_if_unheld(*trunk, now);

  std::erase_if(trunk_by_domain_, [&](const auto& entry) { return entry.second == trunk; });
  lane_.destroy(*trunk->queue);
  trunks_.remove_if([&](const Trunk& other) { return &other == trunk; });
  --trunks_in_process;
}

// An XRC receive QP dies with its last holder, after which its number may name another. So once
// no peer is sure to hold it, those about to share it start over.
void Connector::retire_if_unheld(Trunk& trunk, Time now) {
  if (std::any_of(trunk.connections.begin(), trunk.connections.end(), holds_target)) return;
  std::erase_if(trunk_by_domain_, [&](const auto& entry) { return entry.second == &trunk; });
  const auto joining = std::find_if(trunk.connections.begin(), trunk.connections.end(),
                                    [](const Connection* c) { return !c->route.established(); });
  if (joining == trunk.connections.end()) return;
  Peer& peer = (*joining)->peer;
  drop(**joining, now);  // Comes back here for the next one.
  want(peer);
}

// Nothing is replayed, so a peer fails if the HCA has not confirmed all that was sent to it. The
// others on an XRC trunk go back to datagrams.
void Connector::dissolve(Trunk& trunk, const std::string& reason, Time now) {
  std::vector<Peer*> peers;
  for (const Connection* connection : trunk.connections) {
    peers.push_back(&connection->peer);
    if (connection->route.may_end()) continue;
    if (trunk.xrc_domain == 0 || !connection->link.confirmed()) {
      roster_.fail(connection->peer, Status::peer_failed, reason);
      if (!connection->link.confirmed()) roster_.explain(connection->peer);
    }
  }
  for (Peer* peer : peers) {
    if (peer->outbound != nullptr) drop(*peer->outbound, now);
  }
}

void Connector::on_broken(lane::SendQueue& queue, const std::string& reason) {
  Trunk& trunk = *static_cast<Trunk*>(queue.owner);
  const char* doubt =
      trunk.connections.size() > 1
          ? ". The cause may be another process on its node, as they share an XRC queue pair"
          : "";
  dissolve(trunk, reason + doubt, Clock::now());
}

void Connector::abandon(Peer& peer) {
  const Time now = Clock::now();
  if (peer.outbound != nullptr && peer.link->reads != 0) {
    dissolve(*peer.outbound->trunk, "a peer that shared its XRC queue pair has failed", now);
  }
  if (peer.outbound != nullptr) drop(*peer.outbound, now);
  if (peer.inbound != nullptr) drop(*peer.inbound, now);
}

void Connector::postpone(Peer& peer, const Error& why, Time now) {
  if (why.status == Status::again) {
    peer.connect_at = now + soon;
    return want(peer);
  }
  if (why.status == Status::device_error) hca_.examine();
  if (!hca_.fatal_error().empty()) return;  // That fails every peer behind the port.
  if (!peer.may_use_ud) {
    return roster_.fail(peer, Status::unreachable, why.message + ", or add ud to FI_WEFT_LANES");
  }
  // The peer is asked again when it is next found busy after this.
  peer.connect_at = now + std::max<Duration>(settings_.idle_timeout / 4, soon);
  const bool at_limit = why.status == Status::in_use;
  if (at_limit && settings_.max_connections == 0) return;
  fall_back(at_limit ? "connection_limit" : "queue_pair",
            "some peers stay on the ud lane: " + why.message);
}

void Connector::update_path(Peer& peer) {
  const Route::Outbound outbound =
      peer.outbound != nullptr ? peer.outbound->route.outbound() : Route::Outbound::datagrams;
  if (outbound == Route::Outbound::connection) return roster_.set_path(peer, Path::connection);
  const bool on_ud = outbound == Route::Outbound::datagrams && peer.may_use_ud;
  roster_.set_path(peer, on_ud ? Path::ud : Path::none);
}

void Connector::stir(Connection& connection) {
  if (!connection.unsettled.is_linked()) unsettled_.push_back(connection);
}

void Connector::advance(Connection& connection, Time now) {
  Peer& peer = connection.peer;
  const auto signal = [&](lane::Signal::Code code) {
    return lane::Signal{code, connection.serial};
  };
  for (bool more = true; more;) {
    switch (connection.route.next({.datagrams_acknowledged = peer.flow->acknowledged(),
                                   .reads_finished = connection.link.reads == 0})) {
      case Route::Action::none:
        more = false;
        break;
      case Route::Action::send_finish:
        more = lane_.signal(connection.link, signal(lane::Signal::Code::finish));
        if (more) connection.route.on_finish_sent();
        break;
      case Route::Action::send_leave:
        hca_.ud().signal(*peer.flow, signal(lane::Signal::Code::leave));
        break;
      case Route::Action::send_drained:
        hca_.ud().signal(*peer.flow, signal(lane::Signal::Code::drained));
        break;
      case Route::Action::disconnect:
        connection.disconnecting = true;
        // It fails only if the id has failed, and that event drops the connection.
        std::ignore = connection.id.disconnect();
        retire_if_unheld(*connection.trunk, now);
        break;
    }
  }
  if (peer.outbound == &connection) update_path(peer);
}

void Connector::on_signal(Peer& peer, lane::Signal signal) {
  const bool is_finish = signal.code == lane::Signal::Code::finish;
  Connection* connection = is_finish ? peer.inbound : peer.outbound;
  if (connection == nullptr || connection->serial != signal.connection) return;
  if (is_finish) {
    std::ignore = connection->id.notify_data();  // It only stands in for a lost RTU.
    handle_events(Clock::now());
    connection->route.on_finish_received();
  } else if (signal.code == lane::Signal::Code::drained) {
    connection->route.on_drained();
  } else {
    connection->route.on_close_wanted();
  }
  stir(*connection);
}

void Connector::tick(Time now) {
  if (cm_.next_deadline() <= now) {
    cm_.tick(now);
    handle_events(now);
  }
  if (now >= next_stall_check_) watch_for_stalls(now);
  for (Peer* peer : std::exchange(wanting_, {})) {
    peer->wants_connection = false;
    if (peer->failed() || peer->outbound != nullptr || closing_ || now < peer->rests_until) {
      continue;
    }
    const bool is_due = now >= peer->connect_at;
    if (is_due ? !try_connect(*peer, now) : !peer->may_use_ud || peer->connect_at <= now + soon) {
      want(*peer);
    }
  }
  List<Connection, &Connection::unsettled> due;
  due.swap(unsettled_);
  while (!due.empty()) {
    Connection& connection = due.front();
    due.pop_front();
    advance(connection, now);
    if (connection.route.outbound() == Route::Outbound::held) stir(connection);
  }
}

Time Connector::deadline(Time now) const {
  return std::min({cm_.next_deadline(), busy() ? now + soon : never,
                   has_unconfirmed_work() ? next_stall_check_ : never});
}

void Connector::housekeep(Time now) {
  for (Connection& connection : connections_) {
    lane::ConnectedLink& link = connection.link;
    const bool sent =
        std::exchange(connection.last_request, link.request.wr_id) != link.request.wr_id;
    if (sent || link.heard) connection.idle_since = now;
    connection.peer.flow->heard |= std::exchange(link.heard, false);
    connection.peer.awaited |= !connection.route.settled();
  }
  if (room_wanted && make_room(now)) room_wanted = false;
}

void Connector::close_all() {
  closing_ = true;
  for (const auto& peer : roster_.all()) {
    // A request that nobody has answered carries nothing yet.
    if (peer->outbound != nullptr && peer->outbound->requesting) {
      drop(*peer->outbound, Clock::now());
    }
  }
  for (Connection& connection : connections_) {
    connection.route.on_close_wanted();
    stir(connection);
  }
}

}  // namespace weft::peer
