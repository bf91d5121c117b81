#include "core/msg/idler.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

#include "core/base/clock.hpp"

namespace weft::msg {

namespace {

/// Whether another thread has had this one's processor since the last call.
bool was_preempted() {
  static std::atomic<long> known_switches{0};
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return known_switches.exchange(usage.ru_nivcsw, std::memory_order_relaxed) != usage.ru_nivcsw;
}

}  // namespace

void Idler::yield() {
  constexpr std::uint32_t fewest_polls = 8;
  // A yield that finds nobody else to run returns within this, unless system calls are slow.
  constexpr Duration lone_yield = std::chrono::microseconds(2);

  const Time before = Clock::now();
  ::sched_yield();
  const std::uint32_t limit = limit_.load(std::memory_order_relaxed);
  const bool contended = Clock::now() - before > lone_yield && was_preempted();
  limit_.store(std::clamp(contended ? limit / 2 : limit * 2, fewest_polls, most_polls),
               std::memory_order_relaxed);
}

}  // namespace weft::msg
