#include "core/peer/connector.hpp"

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

/// Datagrams may pass where connections do not, and each attempt costs the HCA's retries.
constexpr Duration rest_after_time_out = std::chrono::seconds(1);

}  // namespace

Connector::Connector(const Parts& parts)
    : parts_(parts),
      cm_(parts.rails[0].port(), parts.ud, parts.peers, parts.self, parts.settings),
      table_(parts.rails, parts.peers, parts.replayer, parts.settings, parts.statistics),
      handshake_(cm_, parts.rails, table_, parts.peers, parts.paths, parts.statistics),
      stalls_(table_) {}

void Connector::want_stripes(Peer& peer) {
  const Connection* main = peer.connections.outbound;
  if (main == nullptr || closing_ || std::exchange(peer.promotion.stripes_planned, true)) return;
  const Time now = Clock::now();
  const std::vector<Path> plan =
      parts_.paths.stripes_for(peer, main->path, parts_.self.endpoint < peer.address.endpoint, now);
  for (Connection* stripe : peer.connections.stripes) {
    const bool is_planned = std::ranges::count(plan, stripe->path) != 0;
    if (!is_planned && stripe->path.shares_a_port_with(main->path)) table_.close(*stripe);
  }
  for (std::size_t place = peer.connections.stripes.size(); place < plan.size(); ++place) {
    const auto is_new = [&](Path path) {
      return std::ranges::none_of(peer.connections.stripes, [&](const Connection* stripe) {
        return stripe->path.shares_a_port_with(path);
      });
    };
    const auto next = std::ranges::find_if(plan, is_new);
    if (next != plan.end()) handshake_.connect_stripe(peer, *next, next - plan.begin(), now);
  }
}

void Connector::abandon(Peer& peer) {
  table_.drop_if([&](const Connection& connection) { return &connection.peer == &peer; });
  std::erase(table_.wanting(), &peer);
  cm_.forget(peer);
}

void Connector::sever(Peer& peer, std::optional<std::uint32_t> serial) {
  const auto is_meant = [&](const Connection& connection) {
    return &connection.peer == &peer && (!serial || connection.link.serial == *serial) &&
           (connection.is_stripe() || &connection == peer.connections.inbound);
  };
  // An XRC receive QP lives on while a neighbour holds it. If this fails, so has the device.
  if (Connection* inbound = peer.connections.inbound;
      inbound != nullptr && inbound->target && is_meant(*inbound)) {
    std::ignore = inbound->target.move_to(IBV_QPS_ERR);
  }
  table_.drop_if(is_meant);
}

void Connector::on_signal(Peer& peer, const lane::Signal& signal, Time now) {
  using enum lane::Signal::Code;
  const bool is_inbound = signal.code == finish || signal.code == resume_request;
  Connection* connection = is_inbound ? peer.connections.inbound : peer.connections.outbound;
  if (connection == nullptr || connection->link.serial != signal.subject) return;
  if (signal.code == resume_request) return table_.drop(*connection);
  if (signal.code == leave) return table_.close(*connection);
  if (signal.code == finish) {
    handshake_.on_data(*connection, now);
    connection->traffic.on_finish_received();
  } else {
    connection->link.log->on_all_handled();
    connection->traffic.on_drained();
  }
  table_.schedule(*connection);
}

void Connector::on_broken(const lane::Events::Breakage& breakage, Time now) {
  Trunk& trunk = *static_cast<Trunk*>(breakage.queue->owner);
  ++parts_.rails.counts().broken_connections;
  trunk.rail->examine();
  const bool is_news = trunk.rail->health() == lane::Rail::Health::up;
  for (Connection* connection : trunk.connections) {
    // Of the peers on an XRC queue pair, any one may be the cause.
    if (!breakage.timed_out || !is_news || trunk.connections.size() > 1) continue;
    if (!connection->is_stripe()) ConnectionTable::rest(connection->peer, rest_after_time_out, now);
    parts_.paths.on_silence(connection->peer, now);
  }
  if (is_news && trunk.queue->kind == lane::ConnectionKind::stripe) {
    fall_back("replay", fmt::format("a connection for large transfers broke, and they are made "
                                    "again: {}. If this recurs, see the kernel log, and run `weft "
                                    "doctor` on both nodes",
                                    breakage.reason));
  }
  table_.drop_all_on(trunk, is_news ? breakage.reason : "");
}

void Connector::on_rail_lost(const lane::Rail& rail) {
  table_.drop_if([&](const Connection& connection) { return &connection.rail == &rail; });
}

void Connector::on_paths_found(const PathManager::Outcome& outcome) {
  Peer& peer = *outcome.peer;
  const PathSet working = peer.paths->search.working();
  const Connections& own = peer.connections;
  std::vector<const Connection*> lost(own.stripes.begin(), own.stripes.end());
  lost.insert(lost.end(), {own.outbound, own.inbound});
  std::erase_if(lost,
                [&](const auto* one) { return one == nullptr || working.contains(one->path); });
  if (!lost.empty()) {
    table_.drop_if(
        [&](const Connection& one) { return &one.peer == &peer && !working.contains(one.path); });
  }
  peer.promotion.stripes_planned = false;
  if (peer.path() == outcome.before) return;
  peer.promotion.not_before = peer.promotion.rests_until = {};
  if (own.outbound != nullptr && own.outbound->path != peer.path()) table_.close(*own.outbound);
}

void Connector::advance(Connection& connection) {
  using Action = LaneSwitch::Action;
  using enum lane::Signal::Code;
  Peer& peer = connection.peer;
  lane::UdFlow& flow = *peer.reach.flow;
  const bool is_stripe = connection.is_stripe();
  const bool is_idle = connection.link.rdma_requests == 0;
  if (is_stripe && connection.traffic.closing()) {
    return is_idle ? table_.drop(connection) : table_.schedule(connection);
  }
  for (bool more = true; more;) {
    const bool has_caught_up = is_stripe || (flow.acknowledged() && !peer.recovery.replay.holds());
    switch (connection.traffic.next({has_caught_up, is_idle})) {
      case Action::none:
        more = false;
        break;
      case Action::send_finish:
        more = connection.link.lane->finish(connection.link);
        if (more) connection.traffic.on_finish_sent();
        break;
      case Action::send_leave:
        parts_.ud.signal(flow, {leave, connection.link.serial});
        break;
      case Action::send_drained:
        parts_.ud.signal(flow, {drained, connection.link.serial});
        break;
      case Action::disconnect:
        connection.disconnecting = true;
        // It fails only if the id has failed, and that event drops the connection.
        std::ignore = connection.id.disconnect();
        table_.retire_if_unheld(*connection.trunk);
        break;
    }
  }
  const bool is_held = connection.traffic.outbound() == LaneSwitch::Outbound::held;
  if (peer.connections.outbound == &connection) {
    parts_.peers.choose_outlet(peer);
    flow.is_awaited = is_held && !closing_;
  }
  if (is_held) table_.schedule(connection);
}

// False if the peer should stay in the queue.
bool Connector::try_connect(Peer& peer, Time now) {
  if (peer.failed() || peer.connections.outbound != nullptr || closing_) return true;
  const Time not_before = peer.promotion.not_before;
  if (now < not_before) return peer.reach.may_use_ud && not_before > now + connect_retry;
  if (parts_.paths.is_in_doubt(peer)) return peer.reach.may_use_ud;
  lane::UdFlow& flow = *peer.reach.flow;
  if (peer.reach.connection_lane == Lane::xrc && !flow.details) {
    if (flow.acknowledged()) parts_.ud.signal(flow, {lane::Signal::Code::keepalive});
    return false;
  }
  return handshake_.connect(peer, now);
}

void Connector::tick(Time now) {
  handshake_.tick(now);
  stalls_.tick(now);
  for (Peer* peer : std::exchange(table_.wanting(), {})) {
    peer->promotion.is_queued = false;
    if (!try_connect(*peer, now)) want(*peer);
  }
  List<Connection, &Connection::switching> due;
  due.swap(table_.switching());
  while (!due.empty()) {
    Connection& connection = due.front();
    due.pop_front();
    advance(connection);
  }
}

Time Connector::deadline(Time now) {
  return std::min(
      {handshake_.deadline(), stalls_.deadline(), has_work() ? now + connect_retry : never});
}

void Connector::close_all() {
  closing_ = true;
  handshake_.stop_accepting();
  // A request that nobody has answered carries nothing yet.
  table_.drop_if([](const Connection& connection) { return connection.requesting; });
  for (Connection& connection : table_.all()) table_.close(connection);
}

}  // namespace weft::peer
