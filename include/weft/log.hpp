#pragma once

#include <string_view>

#include "weft/export.hpp"
#include "weft/settings.hpp"

// The library's messages, for plugins that speak with its voice. All are safe on any thread.
namespace weft {

/// Whether the LOG setting asks for messages of this level.
WEFT_API bool log_enabled(LogLevel level);

/// Writes one line to standard error, prefixed with the host and process, whatever LOG says.
WEFT_API void log_line(LogLevel level, std::string_view text);

/// Warns, unless a warning with this key was already given on this host for this job.
WEFT_API void warn_once(std::string_view key, std::string_view text);

/// Counts a fall-back under `key` (snake_case; it appears in the statistics) and warns once.
WEFT_API void fall_back(std::string_view key, std::string_view text);

}  // namespace weft
