#include "core/coll/pool.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/base/clock.hpp"
#include "core/base/error.hpp"
#include "core/base/statistics.hpp"

namespace weft {

using coll::Seat;

Result<Broadcaster*> TeamPool::Impl::broadcaster() {
  const std::lock_guard lock(mutex_);
  if (!broadcaster_) {
    auto opened = Broadcaster::open(shared_, nullptr);
    if (!opened) return fail(opened);
    broadcaster_ = std::move(*opened);
  }
  return &*broadcaster_;
}

Seat* TeamPool::Impl::take(std::uint64_t members) {
  const std::lock_guard lock(mutex_);
  Seat* chosen = nullptr;
  for (Seat& seat : seats_) {
    const bool fits = seat.state == Seat::State::free && seat.members == members;
    if (fits && (chosen == nullptr || seat.id < chosen->id)) chosen = &seat;
  }
  if (chosen != nullptr) chosen->state = Seat::State::taken;
  return chosen;
}

Seat& TeamPool::Impl::add(std::uint64_t members, std::uint64_t id, coll::Hierarchy hierarchy) {
  const std::lock_guard lock(mutex_);
  Seat& seat = seats_.emplace_back(Seat{members, id, std::move(hierarchy)});
  make_room();
  return seat;
}

void TeamPool::Impl::give_back(Seat& seat, Seat::State state) {
  const std::lock_guard lock(mutex_);
  add_statistics(statistics_, {.collectives = std::exchange(seat.statistics, {})});
  seat.state = state;
  if (state == Seat::State::retired) retire(seat);
  seats_.splice(seats_.end(), seats_,
                std::ranges::find(seats_, &seat, [](Seat& each) { return &each; }));
  make_room();
}

void TeamPool::Impl::retire(Seat& seat) {
  seat.state = Seat::State::retired;
  seat.hierarchy.multicast.reset();
}

// A free seat must not keep a team that is in use from its multicast group.
void TeamPool::Impl::make_room() {
  constexpr std::ptrdiff_t most_free = 8;
  const std::ptrdiff_t taken = std::ranges::count(seats_, Seat::State::taken, &Seat::state);
  const std::ptrdiff_t room = std::min(most_free, process_settings()->bcast_max_groups - taken);
  std::ptrdiff_t free = std::ranges::count(seats_, Seat::State::free, &Seat::state);
  for (Seat& seat : seats_) {
    if (seat.state == Seat::State::free && free-- > room) retire(seat);
  }
  sweep();
}

void TeamPool::Impl::sweep() {
  seats_.remove_if([](Seat& seat) {
    return seat.state == Seat::State::retired && seat.hierarchy.is_segment_unneeded();
  });
}

bool TeamPool::Impl::drained() {
  const std::lock_guard lock(mutex_);
  bool is_quiet = true;
  for (Seat& seat : seats_) {
    coll::Hierarchy& team = seat.hierarchy;
    team.multicast.reset();
    is_quiet &= team.is_segment_unneeded();
  }
  return (!broadcaster_ || broadcaster_->drained()) && is_quiet;
}

void TeamPool::Impl::close() {
  const Time give_up = Clock::now() + process_settings().value_or(Settings{}).peer_timeout;
  while (!drained() && Clock::now() < give_up) {
    if (shared_ != nullptr) shared_->poll({});
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  const std::lock_guard lock(mutex_);
  broadcaster_.reset();
  for (Seat& seat : seats_)
    add_statistics(statistics_, {.collectives = std::exchange(seat.statistics, {})});
  statistics_.bcast = broadcasts_;
  if (statistics_.collectives.teams_formed + statistics_.bcast.fallback > 0)
    record_statistics(statistics_);
}

TeamPool::TeamPool(Endpoint* shared) : impl_(std::make_shared<Impl>(shared)) {}
TeamPool::~TeamPool() { impl_->close(); }
bool TeamPool::drained() { return impl_->drained(); }

}  // namespace weft
