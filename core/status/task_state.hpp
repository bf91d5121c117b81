#pragma once

#include <fmt/core.h>
#include <sys/types.h>

#include <fstream>
#include <string>

namespace weft::status {

/// The kernel's letter for a process or thread, as `ps` shows it; 0 if there is none such.
inline char state_of_task(pid_t task) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", task)), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos ? status[name_end + 2] : '\0';
}

}  // namespace weft::status
