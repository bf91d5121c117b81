#include "tools/weft/run/child.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <functional>

namespace weft::tool {
namespace {

Error cannot_run(const std::string& program, int cause) {
  return {cause == ENOENT ? Status::not_found : Status::system_error,
          fmt::format("cannot run '{}': {}", program, std::strerror(cause))};
}

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// `prepare` runs in the child. A pipe that closes on exec carries back why an exec failed.
Result<pid_t> start_child(Words command, const Variables& variables,
                          const std::function<void()>& prepare) {
  Words entries;
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  std::array<int, 2> report{};
  if (::pipe2(report.data(), O_CLOEXEC) != 0) return tl::unexpected(cannot_run(command[0], errno));
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the child's status would be lost.
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    prepare();
    ::execvpe(command[0].c_str(), pointers_to(command).data(), pointers_to(entries).data());
    const int cause = errno;
    ::_exit(::write(report[1], &cause, sizeof cause) > 0 ? 127 : 126);
  }
  int cause = errno;
  ::close(report[1]);
  const bool failed = child < 0 || ::read(report[0], &cause, sizeof cause) > 0;
  ::close(report[0]);
  if (!failed) return child;
  if (child > 0) ::waitpid(child, nullptr, 0);
  return tl::unexpected(cannot_run(command[0], cause));
}

int wait_and_relay(pid_t child, const sigset_t& watched) {
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t received{};
    if (::sigwaitinfo(&watched, &received) < 0 || received.si_signo == SIGCHLD) continue;
    // The terminal has signalled the child too, and a second Ctrl-C makes mpirun skip its clean-up.
    const bool typed = received.si_code == SI_KERNEL && received.si_signo != SIGHUP;
    if (!typed) ::kill(child, received.si_signo);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string read_briefly(int descriptor) {
  constexpr int patience_ms = 60'000;
  std::string text;
  std::array<char, 512> chunk{};
  pollfd readable = {.fd = descriptor, .events = POLLIN};
  while (text.size() < chunk.size() && ::poll(&readable, 1, patience_ms) > 0) {
    const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
    if (count <= 0) break;
    text.append(chunk.data(), count);
  }
  return text;
}

}  // namespace

Result<int> run_child(const Words& command, const Variables& variables) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, signal);
  }
  // They stay blocked, so that a late one does not cut short the summary and the clean-up.
  ::sigprocmask(SIG_BLOCK, &watched, &before);
  return start_child(command, variables, [&] { ::sigprocmask(SIG_SETMASK, &before, nullptr); })
      .map([&](pid_t child) { return wait_and_relay(child, watched); });
}

Result<std::string> output_of(const Words& command) {
  std::array<int, 2> output{};
  if (::pipe2(output.data(), O_CLOEXEC) != 0) return tl::unexpected(cannot_run(command[0], errno));
  const Result<pid_t> started = start_child(command, inherited_variables(), [&] {
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(output[1], STDOUT_FILENO);
    ::dup2(output[1], STDERR_FILENO);
  });
  ::close(output[1]);
  Result<std::string> text = started.map([&](pid_t child) {
    std::string printed = read_briefly(output[0]);
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    return printed;
  });
  ::close(output[0]);
  return text;
}

}  // namespace weft::tool
