// A rank has one socket to its launcher, and Slurm allows one greeting on it. The key must be put
// after the MPI's greeting and before the MPI's barrier, which hands all keys to all ranks. MPICH
// has its PMI client built in, so there is no call to wrap. Instead, for the time of MPI_Init, the
// MPI's descriptor leads to a thread that relays both ways and puts the key in between.
#include "plugin/mpi/preload/pmi_store.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft::mpi::pmi_store {
namespace {

/// Text that ends with a zero.
using Line = std::array<char, 2048>;

/// It also holds the thread-local storage of every library.
constexpr std::size_t stack_size = 64 << 20;

struct Relay {
  int descriptor = -1;  ///< The number that the MPI uses.
  int launcher = -1;    ///< The socket that it stood for.
  int host = -1;        ///< Our end of what it stands for meanwhile.
  pthread_t thread{};
  void* stack = nullptr;
  std::array<char, 257> store{};
  Keys keys = Keys::unavailable;
} relay;

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : -1;
}

bool send_all(int socket, const char* bytes, std::size_t size) {
  while (size > 0) {
    const ssize_t count = ::send(socket, bytes, size, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    bytes += count;
    size -= count;
  }
  return true;
}

/// Reads to the end of a line, or as much as has come if `whole` is false. 0 if the socket ended.
std::size_t receive(int socket, Line& line, bool whole) {
  std::size_t size = 0;
  do {
    const ssize_t count = ::recv(socket, &line[size], line.size() - 1 - size, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return 0;
    if (count > 0) size += count;
  } while (size == 0 || (whole && line[size - 1] != '\n'));
  line[size] = '\0';
  return size;
}

bool is_success(const Line& answer) {
  const char* code = std::strstr(answer.data(), " rc=");
  return code == nullptr || std::atoi(code + std::strlen(" rc=")) == 0;
}

/// Sends the line, and replaces it with the answer.
bool ask(int socket, Line& line) {
  return send_all(socket, line.data(), std::strlen(line.data())) &&
         receive(socket, line, true) > 0 && is_success(line);
}

/// The number in the key is the version of the messages in agreement.cpp.
bool ask_about_key(int socket, const char* command, int rank, const char* rest) {
  Line line;
  std::snprintf(line.data(), line.size(), "cmd=%s kvsname=%s key=weft-preload-1-%d%s\n", command,
                relay.store.data(), rank, rest);
  return ask(socket, line);
}

bool put_key() {
  Line line = {"cmd=get_my_kvsname\n"};
  const char* name = ask(relay.launcher, line) ? std::strstr(line.data(), " kvsname=") : nullptr;
  return name != nullptr && std::sscanf(name, " kvsname=%256s", relay.store.data()) == 1 &&
         ask_about_key(relay.launcher, "put", number_in("PMI_RANK"), " value=1");
}

bool welcomes_version_1(const Line& line) {
  return std::strstr(line.data(), "cmd=response_to_init ") == line.data() &&
         std::strstr(line.data(), " pmi_version=1") != nullptr && is_success(line);
}

void* run_relay(void*) {
  std::array<pollfd, 2> ends = {{{relay.host, POLLIN, 0}, {relay.launcher, POLLIN, 0}}};
  Line line;
  for (bool greeted = false;;) {
    if (::poll(ends.data(), ends.size(), -1) < 0) continue;
    const bool from_host = ends[0].revents != 0;
    const std::size_t size = receive(ends[from_host ? 0 : 1].fd, line, !from_host && !greeted);
    if (size == 0) break;
    if (!from_host && !greeted) {
      greeted = true;
      if (welcomes_version_1(line) && put_key()) relay.keys = Keys::one_host;
    } else if (from_host && relay.keys == Keys::one_host &&
               std::strcmp(line.data(), "cmd=barrier_in\n") == 0) {
      relay.keys = Keys::exchanged;
    }
    if (!send_all(ends[from_host ? 1 : 0].fd, line.data(), size)) break;
  }
  ::close(relay.host);
  return nullptr;
}

// At a thread's end glibc calls madvise on a stack of its own making. UCX patches that function,
// and the patch crashes there under ThreadSanitizer.
bool start_thread() {
  relay.stack = ::mmap(nullptr, stack_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (relay.stack == MAP_FAILED) return false;
  sigset_t all;
  ::sigfillset(&all);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstack(&attributes, relay.stack, stack_size);
  ::pthread_attr_setsigmask_np(&attributes, &all);  // The program's signals are not for it.
  const bool started = ::pthread_create(&relay.thread, &attributes, run_relay, nullptr) == 0;
  ::pthread_attr_destroy(&attributes);
  if (!started) ::munmap(relay.stack, stack_size);
  return started;
}

}  // namespace

void watch() {
  const int descriptor = number_in("PMI_FD");
  struct stat status {};
  std::array<int, 2> pair{};
  if (::fstat(descriptor, &status) != 0 || !S_ISSOCK(status.st_mode) ||
      ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) {
    return;
  }
  relay.host = pair[0];
  relay.launcher = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (relay.launcher >= 0 && start_thread()) {
    relay.descriptor = descriptor;
    ::dup2(pair[1], descriptor);
  } else {
    ::close(relay.host);
    ::close(relay.launcher);
  }
  ::close(pair[1]);
}

Keys stop_watching() {
  if (relay.descriptor < 0) return Keys::unavailable;
  ::shutdown(relay.descriptor, SHUT_WR);  // Closing is not enough if the MPI has forked.
  ::pthread_join(relay.thread, nullptr);
  ::munmap(relay.stack, stack_size);
  ::dup2(relay.launcher, relay.descriptor);
  ::close(relay.launcher);
  return relay.keys;
}

bool has_key(int rank) { return ask_about_key(relay.descriptor, "get", rank, ""); }

}  // namespace weft::mpi::pmi_store
