#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

// The process's time line, for its statistics. Safe on any thread.
namespace weft {

struct Event {
  std::chrono::system_clock::time_point time;
  std::string kind;  ///< "port_down", "port_up", "rejoined", or the key of a fall-back.
  std::string port;  ///< For the first two.
  std::string text;
};

/// Keeps the first 256. One that repeats the last of its port within two seconds is left out.
void record_event(std::string_view kind, std::string_view text, std::string_view port = {});
std::vector<Event> recorded_events();

}  // namespace weft
