#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>

namespace weft::tool::doctor {

/// Runs `probe` in a child process, for at most a minute. Gives its result, from 0 to 255, or
/// nothing if it crashed, hung or could not start.
template <typename Probe>
std::optional<int> run_isolated(Probe probe) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the child's status would be lost.
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(probe());
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) != child || !WIFEXITED(status)) return std::nullopt;
  return WEXITSTATUS(status);
}

}  // namespace weft::tool::doctor
