#pragma once

#include <chrono>

namespace weft {

/// State machines take a Time as an argument and never read the clock, so tests can invent it.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time never = Time::max();

}  // namespace weft
