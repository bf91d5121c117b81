#pragma once

// What `weft ping` and `weft mcast` share: how a run fails or is interrupted, and test data.

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <span>
#include <utility>

#include "weft/error.hpp"

namespace weft::tool {

using TestClock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Ends the run; run_tester shows the error.
template <typename... Args>
[[noreturn]] void stop(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Error{status, fmt::format(format, std::forward<Args>(args)...)};
}

template <typename Value>
Value must(Result<Value> result) {
  if (!result) stop(result.error().status, "{}", result.error().message);
  if constexpr (!std::is_void_v<Value>) return std::move(*result);
}

/// Ends the run unless `succeeded`, with the cause in errno.
void must_succeed(bool succeeded, std::string_view action);

/// Prints a line at once, since scripts wait for some of them.
template <typename... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  std::puts(fmt::format(format, std::forward<Args>(args)...).c_str());
  std::fflush(stdout);
}

/// Returns the exit status.
int run_tester(const std::function<void()>& test);
/// From now on, a first Ctrl-C only sets `interrupted`.
void catch_interrupt();
bool interrupted();

/// Ends the run unless `value` of `option` is within the bounds.
void require_range(std::string_view option, double value, double least, double most);

/// Printable text that differs from one sequence number to the next.
void fill_pattern(std::span<std::byte> data, std::uint64_t sequence);
/// Ends the run unless `data` is `size` bytes of that pattern.
void check_pattern(std::span<const std::byte> data, std::size_t size, std::uint64_t sequence);

}  // namespace weft::tool
