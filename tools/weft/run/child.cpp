#include "tools/weft/run/child.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

namespace weft::tool {
namespace {

constexpr std::array relayed_signals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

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

/// Tells a signal to the whole process group from one to this process alone, which the kernel does
/// not. It is another member of the group, which such a signal ends.
class GroupWitness {
 public:
  GroupWitness() {
    std::array<int, 2> input{};
    if (::pipe2(input.data(), O_CLOEXEC) != 0) return;
    // Not a copy of this program, which `killall weft` would hit too.
    process_ = start_child({"/bin/cat"}, {}, [&] {
                 ::dup2(input[0], STDIN_FILENO);
                 ::prctl(PR_SET_PDEATHSIG, SIGKILL);
                 const rlimit no_core{};
                 ::setrlimit(RLIMIT_CORE, &no_core);
                 for (const int signal : relayed_signals) std::signal(signal, SIG_DFL);
                 sigset_t none;
                 sigemptyset(&none);
                 ::sigprocmask(SIG_SETMASK, &none, nullptr);
               }).value_or(0);
    ::close(input[0]);
    input_ = input[1];
  }
  GroupWitness(const GroupWitness&) = delete;
  GroupWitness& operator=(const GroupWitness&) = delete;
  ~GroupWitness() { dismiss(); }

  /// The signal that the group has received since construction, or 0.
  int dismiss() {
    ::close(std::exchange(input_, -1));
    int status = 0;
    if (process_ == 0) return 0;
    ::kill(process_, SIGCONT);
    ::waitpid(std::exchange(process_, 0), &status, 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  pid_t process_ = 0;
  int input_ = -1;
};

// `timeout` signals its child and then the group, and a batch system one process after another.
void absorb_repeats(int signal) {
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  sigset_t same;
  sigemptyset(&same);
  sigaddset(&same, signal);
  const timespec at_once{};
  ::sigtimedwait(&same, nullptr, &at_once);
}

int shell_status(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// A second SIGINT or SIGTERM makes mpirun skip its clean-up, so one that it has had is not relayed.
int wait_and_relay(pid_t child, const sigset_t& watched, std::unique_ptr<GroupWitness> witness,
                   std::function<void()> on_interrupt) {
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    const int signal = ::sigwaitinfo(&watched, nullptr);
    if (signal < 0 || signal == SIGCHLD) continue;
    if (on_interrupt && signal != SIGUSR1 && signal != SIGUSR2) std::exchange(on_interrupt, {})();
    absorb_repeats(signal);
    const bool to_group =
        std::exchange(witness, std::make_unique<GroupWitness>())->dismiss() == signal;
    if (!to_group || ::getpgid(child) != ::getpgrp()) ::kill(child, signal);
  }
  return shell_status(status);
}

/// True once the writers have gone, or `child` has ended and left nothing to read.
bool read_until(int descriptor, pid_t child, std::chrono::seconds patience, std::string& text) {
  constexpr std::size_t most_kept = 16 << 20;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::array<char, 4096> chunk{};
  pollfd readable = {.fd = descriptor, .events = POLLIN};
  while (std::chrono::steady_clock::now() < deadline) {
    if (::poll(&readable, 1, 200) <= 0) {
      siginfo_t ended{};
      if (::waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0)
        return true;
      continue;
    }
    const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
    if (count <= 0) return true;
    if (text.size() < most_kept) text.append(chunk.data(), count);
  }
  return false;
}

}  // namespace

Result<int> run_child(const Words& command, const Variables& variables,
                      std::function<void()> on_interrupt) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  sigaddset(&watched, SIGCHLD);
  for (const int signal : relayed_signals) sigaddset(&watched, signal);
  // They stay blocked, so that a late one does not cut short the summary and the clean-up.
  ::sigprocmask(SIG_BLOCK, &watched, &before);
  auto witness = std::make_unique<GroupWitness>();
  // What the group has had before the child is in it must be relayed.
  sigset_t early;
  ::sigpending(&early);
  if (std::ranges::any_of(relayed_signals,
                          [&](int signal) { return sigismember(&early, signal) == 1; })) {
    witness = std::make_unique<GroupWitness>();
  }
  return start_child(command, variables, [&] { ::sigprocmask(SIG_SETMASK, &before, nullptr); })
      .map([&](pid_t child) {
        return wait_and_relay(child, watched, std::move(witness), std::move(on_interrupt));
      });
}

Result<Captured> capture(const Words& command, const Variables& variables,
                         std::chrono::seconds patience) {
  std::array<int, 2> output{};
  if (::pipe2(output.data(), O_CLOEXEC) != 0) return tl::unexpected(cannot_run(command[0], errno));
  const Result<pid_t> started = start_child(command, variables, [&] {
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(output[1], STDOUT_FILENO);
    ::dup2(output[1], STDERR_FILENO);
  });
  ::close(output[1]);
  Result<Captured> captured = started.map([&](pid_t child) {
    Captured ended;
    ended.timed_out = !read_until(output[0], child, patience, ended.output);
    if (ended.timed_out) {
      ::kill(child, SIGTERM);
      if (!read_until(output[0], child, std::chrono::seconds(10), ended.output))
        ::kill(child, SIGKILL);
    }
    ::waitpid(child, &ended.status, 0);
    ended.status = shell_status(ended.status);
    return ended;
  });
  ::close(output[0]);
  return captured;
}

Result<std::string> output_of(const Words& command) {
  return capture(command, inherited_variables(), std::chrono::minutes(1))
      .map([](const Captured& ended) { return ended.output; });
}

}  // namespace weft::tool
