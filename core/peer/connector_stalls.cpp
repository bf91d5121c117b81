// What the connector does about packet loss under RC. InfiniBand loses too little to need it.
#include <thread>

#include "core/base/log.hpp"
#include "core/peer/connector.hpp"

namespace weft::peer {
namespace {

constexpr Duration first_rest = std::chrono::seconds(30);
constexpr unsigned most_doublings = 5;
/// Twice what the HCA's own retries take, whose verdict says more.
constexpr Duration least_patience = std::chrono::seconds(15);

}  // namespace

// A probe to a process that has just died would break an XRC queue pair for its neighbours.
bool Connector::is_watched(const Trunk& trunk) const {
  return hca_.port().link_layer == verbs::LinkLayer::ethernet && trunk.xrc_domain == 0 &&
         !trunk.queue->broken;
}

bool Connector::has_unconfirmed_work() const {
  return std::any_of(trunks_.begin(), trunks_.end(), [&](const Trunk& trunk) {
    return is_watched(trunk) && trunk.queue->posted() != trunk.queue->completed;
  });
}

void Connector::watch_for_stalls(Time now) {
  next_stall_check_ = now + StallWatch::period;
  const Duration patience = std::max<Duration>(settings_.peer_timeout, least_patience);
  if (hca_.port().link_layer != verbs::LinkLayer::ethernet) return;
  static const unsigned processors = std::max(std::thread::hardware_concurrency(), 1U);
  const Duration backlog = StallWatch::time_to_read(lane_.bytes_being_read(),
                                                    hca_.port().gigabits_per_second, processors);
  for (Trunk& trunk : trunks_) {
    if (!is_watched(trunk)) continue;
    lane::SendQueue& queue = *trunk.queue;
    Connection& connection = *trunk.connections.front();
    const StallWatch::Action action =
        trunk.watch.check({.posted = queue.posted(),
                           .completed = queue.completed,
                           .awaits_completion = queue.signalled != queue.completed,
                           .has_long_read = queue.has_long_read(),
                           .backlog = backlog},
                          now, patience);
    // After its finish, the peer may take a connection away at any moment.
    if (action == StallWatch::Action::probe && connection.route.may_read()) {
      lane_.probe(connection.link);
      trunk.watch.on_probe(queue.posted());
    } else if (action == StallWatch::Action::leave) {
      rest(connection, now);
    } else if (action == StallWatch::Action::give_up) {
      lane_.report_broken(queue,
                          "the connection to it has stood still for FI_WEFT_PEER_TIMEOUT. Unless "
                          "the peer is stopped, look for a link that went down; with "
                          "FI_WEFT_LANES=shm,ud a job outlasts that");
    }
  }
}

void Connector::rest(Connection& connection, Time now) {
  Peer& peer = connection.peer;
  if (!peer.may_use_ud || connection.route.closing()) return;
  peer.rests_until = now + first_rest * (1U << std::min(peer.rests++, most_doublings));
  connection.route.on_close_wanted();
  stir(connection);
  fall_back("stall",
            "some peers go back to the ud lane for a while: a connection stood still for about a "
            "second or more. Unless the peer was stopped, the network loses packets; check its "
            "flow control (PFC, ECN)");
}

}  // namespace weft::peer
