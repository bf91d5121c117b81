#include "core/base/log.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <set>

#include "core/base/abstract_address.hpp"
#include "core/base/descriptor.hpp"
#include "core/base/events.hpp"
#include "core/base/identity.hpp"

namespace weft {
namespace {

constexpr std::size_t max_warning_claims = 32;

struct Warnings {
  std::mutex mutex;
  std::set<std::string, std::less<>> given;
  std::vector<Descriptor> claims;
  std::vector<FallBack> fall_backs;
};

/// Never destroyed: the service thread may warn while the process exits.
Warnings& warnings() {
  static auto* const instance = new Warnings;
  return *instance;
}

// The first of a job's processes to bind an abstract socket named after the warning gives it. The
// socket never listens, and the kernel frees the name with its holder. If in doubt, we speak.
bool claim_warning(std::string_view key, std::vector<Descriptor>& claims) {
  Descriptor claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!claim) return true;
  AbstractAddress address("weft-warning-{:x}-{:x}", job_identity(), stable_hash(key));
  if (::bind(claim.get(), address.get(), address.size()) != 0) return errno != EADDRINUSE;
  if (claims.size() < max_warning_claims) claims.push_back(std::move(claim));
  return true;
}

}  // namespace

bool log_enabled(LogLevel level) {
  const Result<Settings>& settings = process_settings();
  return level <= (settings ? settings->log : LogLevel::warning);
}

void log_line(LogLevel level, std::string_view text) {
  constexpr std::array names = {"error", "warning", "info", "debug"};
  const std::string line = fmt::format("weft[{}:{}] {}: {}\n", host_name(), ::getpid(),
                                       names[static_cast<std::size_t>(level)], text);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void warn_once(std::string_view key, std::string_view text) {
  if (!log_enabled(LogLevel::warning)) return;
  Warnings& state = warnings();
  const std::lock_guard lock(state.mutex);
  if (state.given.contains(key)) return;
  state.given.emplace(key);
  // Whoever asks for more detail wants to know which ranks are affected.
  if (claim_warning(key, state.claims) || log_enabled(LogLevel::info)) {
    log_line(LogLevel::warning, text);
  }
}

void fall_back(std::string_view key, std::string_view text) {
  {
    Warnings& state = warnings();
    const std::lock_guard lock(state.mutex);
    const auto known = std::find_if(state.fall_backs.begin(), state.fall_backs.end(),
                                    [&](const FallBack& counted) { return counted.key == key; });
    if (known != state.fall_backs.end()) {
      ++known->count;
    } else {
      state.fall_backs.push_back({std::string(key), std::string(text), 1});
    }
  }
  record_event(key, text);
  warn_once(key, text);
}

std::vector<FallBack> fall_backs() {
  const std::lock_guard lock(warnings().mutex);
  return warnings().fall_backs;
}

}  // namespace weft
