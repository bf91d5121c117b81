#pragma once

#include <fmt/core.h>
#include <sys/types.h>

#include <fstream>
#include <string>

#include "core/base/clock.hpp"

namespace weft::status {

/// The kernel's letter for a process or thread, as `ps` shows it; 0 if there is none such.
inline char state_of_task(pid_t task) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", task)), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos ? status[name_end + 2] : '\0';
}

/// How long the calling thread has been ready to run without a processor, in all.
inline Duration time_in_run_queue() {
  std::int64_t running = 0;
  std::int64_t queued = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> queued;
  return std::chrono::nanoseconds(queued);
}

}  // namespace weft::status
