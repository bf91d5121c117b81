#include "core/base/log.hpp"

#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace weft {

bool log_enabled(LogLevel level) { return level <= LogLevel::warning; }

void log_line(LogLevel /*level*/, std::string_view text) {
  std::fputs(fmt::format("weft[{}]: {}\n", ::getpid(), text).c_str(), stderr);
}

void warn_once(std::string_view key, std::string_view text) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::lock_guard lock(mutex);
  if (given.emplace(key).second) log_line(LogLevel::warning, text);
}

void fall_back(std::string_view key, std::string_view text) { warn_once(key, text); }

}  // namespace weft
