#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "weft/settings.hpp"

namespace weft {

bool log_enabled(LogLevel level);

/// Writes one line to standard error, prefixed with the host and process.
void log_line(LogLevel level, std::string_view text);

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (log_enabled(level)) log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

/// Warns, unless a warning with this key was already given on this node for this job.
void warn_once(std::string_view key, std::string_view text);

/// Counts a fall-back under `key` (snake_case; it appears in the statistics) and warns once.
void fall_back(std::string_view key, std::string_view text);

}  // namespace weft
