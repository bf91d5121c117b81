#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "weft/log.hpp"

namespace weft {

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (log_enabled(level)) log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

struct FallBack {
  std::string key;
  std::string first_message;
  std::uint64_t count = 0;
};

/// What fall_back() has counted in this process.
std::vector<FallBack> fall_backs();

}  // namespace weft
