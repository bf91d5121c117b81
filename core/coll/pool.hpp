#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "core/coll/hierarchy.hpp"
#include "weft/broadcast.hpp"
#include "weft/team.hpp"

namespace weft {

namespace coll {

/// A formed team's hierarchy, which may outlast the team and serve the next.
struct Seat {
  enum class State : std::uint8_t {
    taken,
    free,
    retired,  ///< It serves no further team, but other members may still read its segment.
  };

  std::uint64_t members = 0;  ///< The messenger's hash.
  std::uint64_t id = 0;       ///< The same on all members, and on no others.
  Hierarchy hierarchy;
  State state = State::taken;
  CollectiveStatistics statistics = {};
};

}  // namespace coll

class TeamPool::Impl {
 public:
  explicit Impl(Endpoint* shared) : shared_(shared) {}

  /// Opened at the first call, so that a process that does not multicast touches no device.
  Result<Broadcaster*> broadcaster();

  /// The free seat of these members that all of them would choose, or null.
  coll::Seat* take(std::uint64_t members);
  coll::Seat& add(std::uint64_t members, std::uint64_t id, coll::Hierarchy hierarchy);
  void give_back(coll::Seat& seat, coll::Seat::State state);
  void count_call(std::uint64_t BcastStatistics::*figure) {
    std::atomic_ref(broadcasts_.*figure).fetch_add(1, std::memory_order_relaxed);
  }

  bool drained();
  void close();

 private:
  void retire(coll::Seat& seat);
  void make_room();
  void sweep();

  Endpoint* shared_;
  std::mutex mutex_;
  std::optional<Broadcaster> broadcaster_;
  std::list<coll::Seat> seats_;  ///< Free ones are in the order in which they were given back.
  Statistics statistics_;
  BcastStatistics broadcasts_;  ///< Counted without the lock.
};

}  // namespace weft
