#include "core/base/events.hpp"

#include <algorithm>
#include <mutex>

namespace weft {
namespace {

struct TimeLine {
  /// Never destroyed: the service thread may record while the process exits.
  static TimeLine& get() {
    static auto* const only = new TimeLine;
    return *only;
  }

  std::mutex mutex;
  std::vector<Event> events;
};

}  // namespace

void record_event(std::string_view kind, std::string_view text, std::string_view port) {
  constexpr std::size_t most_events = 256;
  // So that a fall-back of every message leaves room for the rest.
  constexpr std::ptrdiff_t most_of_a_fall_back = 16;
  TimeLine& line = TimeLine::get();
  const std::lock_guard lock(line.mutex);
  std::vector<Event>& events = line.events;
  if (events.size() == most_events ||
      (port.empty() && std::ranges::count(events, kind, &Event::kind) == most_of_a_fall_back)) {
    return;
  }
  const auto now = std::chrono::system_clock::now();
  const auto last = std::find_if(events.rbegin(), events.rend(), [&](const Event& event) {
    return event.port == port && (!port.empty() || event.kind == kind);
  });
  if (last != events.rend() && last->kind == kind && now - last->time < std::chrono::seconds(2))
    return;
  events.push_back({now, std::string(kind), std::string(port), std::string(text)});
}

std::vector<Event> recorded_events() {
  const std::lock_guard lock(TimeLine::get().mutex);
  return TimeLine::get().events;
}

}  // namespace weft
