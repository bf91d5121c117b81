#pragma once

#include <poll.h>

#include <chrono>
#include <thread>

namespace weft::test {

/// Whether `condition` comes true within a minute. One that sends each time wants a longer pause.
template <typename Condition>
bool eventually(const Condition& condition,
                std::chrono::microseconds pause = std::chrono::microseconds(50)) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > give_up) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

inline bool becomes_readable(int descriptor, int milliseconds = 60'000) {
  pollfd entry{.fd = descriptor, .events = POLLIN};
  return ::poll(&entry, 1, milliseconds) == 1;
}

}  // namespace weft::test
