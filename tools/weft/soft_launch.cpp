// Starts the command of `weft soft`, and cleans up after its processes as they end.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "plugin/softhca/fabric/registry.hpp"
#include "tools/weft/soft.hpp"

namespace weft::tool::soft_fabric {
namespace {

constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;
constexpr int exit_signalled = 128;

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

/// Adds `item` to a list in the environment whose items are separated by colons.
void extend_variable(const char* name, const std::string& item, bool in_front) {
  const char* present = std::getenv(name);
  std::string value = item;
  if (present != nullptr && *present != '\0') {
    value = in_front ? item + ":" + present : present + (":" + item);
  }
  setenv(name, value.c_str(), 1);
}

/// Makes a bare `weft` in scripts mean this binary, and shadows other programs only if it must.
void put_self_on_path(const std::string& self) {
  const std::string folder = folder_of(self);
  if (std::getenv("PATH") == nullptr) setenv("PATH", "/usr/bin:/bin", 1);
  for (const std::string_view entry : split_at(std::getenv("PATH"), ':')) {
    const std::string found = real_path(fmt::format("{}/weft", entry));
    if (found == self) return;
    if (!found.empty()) return extend_variable("PATH", folder, true);
  }
  extend_variable("PATH", folder, false);
}

void export_fabric(const std::string& library, int descriptor) {
  const soft::Configuration& configuration = soft::fabric().configuration;
  setenv(soft::fabric_variable, descriptor_path(descriptor).c_str(), 1);
  setenv(soft::node_count_variable, std::to_string(configuration.nodes).c_str(), 1);
  setenv(soft::memlock_variable, std::to_string(configuration.memlock).c_str(), 1);
  extend_variable("LD_PRELOAD", library, false);
  // AddressSanitizer wants to be the first library, though this one replaces no allocator.
  extend_variable("ASAN_OPTIONS", "verify_asan_link_order=0", true);
}

[[noreturn]] void become_command(std::vector<std::string>& words, const sigset_t& mask,
                                 pid_t launcher) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != launcher) _exit(exit_failure);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  become(words);
}

int tend_fabric(pid_t command, const sigset_t& awaited) {
  constexpr timespec period{0, 100 * soft::millisecond};
  for (;;) {
    siginfo_t signal{};
    // A terminal's signals reach the command by themselves.
    if (sigtimedwait(&awaited, &signal, &period) > 0 && signal.si_signo != SIGCHLD &&
        signal.si_code != SI_KERNEL) {
      kill(command, signal.si_signo);
    }
    int status = 0;
    const bool ended = waitpid(command, &status, WNOHANG) == command;
    const soft::FabricLock lock;
    soft::reap_dead_processes();
    if (ended) return WIFEXITED(status) ? WEXITSTATUS(status) : exit_signalled + WTERMSIG(status);
  }
}

}  // namespace

void become(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int cause = errno;
  _exit(report_failure(fmt::format("cannot run {}: {}", words[0], std::strerror(cause)),
                       cause == ENOENT ? exit_not_found : exit_not_executable));
}

std::string own_program() { return real_path("/proc/self/exe"); }

Result<std::string> helper_path(std::string_view name) {
  const std::string self = own_program();
  if (self.empty()) return invalid("it needs /proc to be mounted");
  const std::string expected = fmt::format("{}/../lib/weft/{}", folder_of(self), name);
  std::string path = real_path(expected);
  if (path.empty()) return invalid(fmt::format("{} is missing", expected));
  if (path.find_first_of(" :") == std::string::npos) return path;
  return descriptor_path(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

std::string descriptor_path(int descriptor) {
  return fmt::format("/proc/{}/fd/{}", real_path("/proc/self").substr(sizeof "/proc"), descriptor);
}

int run_on_fabric(std::vector<std::string> words, int fabric_descriptor) {
  const Result<std::string> library = helper_path("libweft-softhca.so");
  if (!library) return report_failure(library.error().message, exit_failure);
  export_fabric(*library, fabric_descriptor);
  const std::string self = own_program();
  put_self_on_path(self);
  if (words[0] == "weft") words[0] = self;

  sigset_t awaited;
  sigset_t previous;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&awaited, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &previous);
  const pid_t launcher = getpid();
  const pid_t command = fork();
  if (command == 0) become_command(words, previous, launcher);
  if (command > 0) return tend_fabric(command, awaited);
  return report_failure(fmt::format("cannot fork: {}", std::strerror(errno)), exit_failure);
}

}  // namespace weft::tool::soft_fabric
