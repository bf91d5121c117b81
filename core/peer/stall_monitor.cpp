#include "core/peer/stall_monitor.hpp"

#include <thread>

#include "core/base/log.hpp"

namespace weft::peer {
namespace {

constexpr Duration rest_after_stall = std::chrono::seconds(30);
/// Twice what the HCA's own retries take.
constexpr Duration stall_patience = std::chrono::seconds(15);

// A probe to a process that has just died would break an XRC queue pair for its neighbours.
bool is_watched(const Trunk& trunk) {
  return trunk.rail->port().link_layer == verbs::LinkLayer::ethernet &&
         trunk.queue->kind != lane::ConnectionKind::xrc && !trunk.queue->broken;
}

}  // namespace

Time StallMonitor::deadline() const {
  const bool waits = std::ranges::any_of(connections_.trunks(), [](const Trunk& trunk) {
    return is_watched(trunk) && trunk.queue->posted() != trunk.queue->completed;
  });
  return waits ? next_check_ : never;
}

void StallMonitor::tick(Time now) {
  if (now < next_check_) return;
  next_check_ = now + StallWatch::period;
  for (Trunk& trunk : connections_.trunks()) {
    if (is_watched(trunk)) check(trunk, now);
  }
}

void StallMonitor::check(Trunk& trunk, Time now) {
  static const unsigned processors = std::max(std::thread::hardware_concurrency(), 1U);
  lane::ConnectedLane& lane = trunk.rail->connected();
  lane::SendQueue& queue = *trunk.queue;
  Connection& connection = *trunk.connections.front();
  const StallWatch::Action action = trunk.watch.check(
      {.posted = queue.posted(),
       .completed = queue.completed,
       .awaits_completion = queue.signalled != queue.completed,
       .has_long_read = queue.rdma.has_long_request(),
       .backlog = StallWatch::time_to_read(lane.rdma_bytes_in_flight(),
                                           trunk.rail->port().gigabits_per_second, processors)},
      now, stall_patience);
  if (action == StallWatch::Action::give_up) {
    return lane.report_broken(queue, "it has stood still for 15 s", true);
  }
  // After its finish, the peer may take a connection away at any moment.
  if (connection.is_stripe() || !connection.traffic.may_read()) return;
  if (action == StallWatch::Action::probe) {
    lane.probe(connection.link);
    trunk.watch.on_probe(queue.posted());
  } else if (action == StallWatch::Action::leave && connection.peer.reach.may_use_ud) {
    ConnectionTable::rest(connection.peer, rest_after_stall, now);
    connections_.close(connection);
    fall_back("stall",
              "some peers go back to the ud lane for a while: a connection stood still for about a "
              "second or more. Unless the peer was stopped, the network loses packets; check its "
              "flow control (PFC, ECN)");
  }
}

}  // namespace weft::peer
