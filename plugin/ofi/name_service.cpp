#include "plugin/ofi/name_service.hpp"

#include <sys/time.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "weft/settings.hpp"

namespace weft::ofi {
namespace {

constexpr std::chrono::milliseconds longest_look_up{10'000};
constexpr std::chrono::milliseconds name_retry_pause{20};

/// A thread that takes none of the host program's signals.
template <typename Function>
std::thread start_quiet_thread(Function function) {
  struct BlockedSignals {
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } blocked;
  return std::thread(function);
}

Result<Address> ask_name_server(const SocketAddress& name, std::chrono::milliseconds patience) {
  const OwnedDescriptor stream(socket(name.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{.tv_sec = patience.count() / 1000, .tv_usec = patience.count() % 1000 * 1000};
  setsockopt(stream.number, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(stream.number, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  Address address;
  if (connect(stream.number, name.get(), name.size()) == 0) {
    errno = EPROTO;
    if (recv(stream.number, &address, sizeof address, MSG_WAITALL) == sizeof address)
      return address;
  }
  if (errno == EINPROGRESS || errno == EAGAIN) errno = ETIMEDOUT;
  return system_failure("no Weft endpoint answers at " + name.text());
}

}  // namespace

Result<std::unique_ptr<NameServer>> NameServer::start(const SocketAddress& name,
                                                      const Address& address) {
  std::unique_ptr<NameServer> server(
      new NameServer(socket(name.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)));
  const int listener = server->listener_.number;
  const int on = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener, name.get(), name.size()) != 0 || listen(listener, SOMAXCONN) != 0) {
    auto failure = system_failure("an endpoint cannot take the name " + name.text());
    failure.value().message += "; choose a free service on one of this host's addresses";
    return failure;
  }
  server->name_ = SocketAddress::of_socket(listener).value_or(name).reachable();
  server->thread_ = start_quiet_thread([self = server.get(), address] { self->serve(address); });
  return server;
}

NameServer::~NameServer() {
  if (!thread_.joinable()) return;
  if (process_ != getpid()) {
    thread_.detach();  // After a fork, the thread and the listener are the parent's.
    return;
  }
  shutdown(listener_.number, SHUT_RDWR);
  thread_.join();
}

void NameServer::serve(const Address& address) const {
  for (;;) {
    const OwnedDescriptor asker(accept4(listener_.number, nullptr, nullptr, SOCK_CLOEXEC));
    if (asker.number >= 0) {
      send(asker.number, &address, sizeof address, MSG_NOSIGNAL | MSG_DONTWAIT);
    } else if (errno == EINVAL || errno == EBADF) {
      return;  // The listener was shut down.
    } else {
      std::this_thread::sleep_for(name_retry_pause);
    }
  }
}

Result<Address> look_up_name(const SocketAddress& name) {
  const auto patience = std::min(longest_look_up, process_settings().value().peer_timeout);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (;;) {
    const Result<Address> address = ask_name_server(name, patience);
    if (address) return *address;
    if (std::chrono::steady_clock::now() >= deadline) {
      return tl::unexpected(Error{
          Status::unreachable,
          address.error().message + "; check the node and service, and start the peer first"});
    }
    std::this_thread::sleep_for(name_retry_pause);
  }
}

}  // namespace weft::ofi
