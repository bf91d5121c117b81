#include "core/status/local_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <fstream>
#include <set>

#include "core/base/abstract_address.hpp"
#include "core/base/error.hpp"
#include "core/status/task_state.hpp"

namespace weft::status {
namespace {

constexpr std::string_view refusal = "refused";

/// Binds or connects a new socket. Leaves the cause of a failure in errno.
Descriptor open_socket(const std::string& name, decltype(::connect)* attach) {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  AbstractAddress address("{}", name);
  const bool attached = socket && attach(socket.get(), address.get(), address.size()) == 0;
  return attached ? std::move(socket) : Descriptor();
}

ucred other_side(const Descriptor& socket) {
  ucred credentials{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof credentials;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

/// True at the end, or beyond `limit`.
bool read_available(const Descriptor& socket, std::string& text, std::size_t limit = SIZE_MAX) {
  std::array<char, 16384> chunk;
  while (text.size() <= limit) {
    const ssize_t count = ::recv(socket.get(), chunk.data(), chunk.size(), 0);
    if (count <= 0) return count == 0 || (errno != EAGAIN && errno != EINTR);
    text.append(chunk.data(), count);
  }
  return true;
}

/// False if the deadline has passed.
bool await(const Descriptor& socket, short event, Time deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd entry{.fd = socket.get(), .events = event};
  return left > 0 && ::poll(&entry, 1, static_cast<int>(left)) != 0;
}

}  // namespace

Result<std::unique_ptr<LocalServer>> LocalServer::open(const std::string& name, Handler handler) {
  Descriptor listener = open_socket(name, ::bind);
  if (!listener || ::listen(listener.get(), SOMAXCONN) != 0)
    return fail_errno(errno, "cannot open a Unix socket");
  std::unique_ptr<LocalServer> server(new LocalServer(std::move(listener), std::move(handler)));
  server->watch_ = service::Watch(
      server->listener_.get(), [self = server.get()] { self->accept(); },
      service::Watch::Trigger::edge);
  if (!server->watch_.started()) return fail(server->watch_.started());
  return server;
}

// Ending a watch waits for its callback, which must therefore get the lock.
LocalServer::~LocalServer() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  lock.unlock();
  watch_.stop();
  clients_.clear();
}

void LocalServer::accept() {
  const std::lock_guard lock(mutex_);
  while (!is_closing_) {
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) return;
    if (other_side(socket).uid != ::geteuid()) {
      send_all(socket, refusal);
      continue;
    }
    const auto client = clients_.insert(clients_.end(), {std::move(socket)});
    client->watch = service::Watch(client->socket.get(), [this, client] { read(client); });
  }
}

void LocalServer::read(std::list<Client>::iterator client) {
  const std::lock_guard lock(mutex_);
  if (is_closing_ || !read_available(client->socket, client->request)) return;
  client->watch = {};
  Client ended = std::move(*client);
  clients_.erase(client);
  handler_(std::move(ended.socket), ended.request);
}

bool send_all(const Descriptor& socket, std::string_view text, Duration patience) {
  const Time deadline = Clock::now() + patience;
  while (!text.empty()) {
    const ssize_t count = ::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
    if (count < 0 && (errno != EAGAIN || !await(socket, POLLOUT, deadline))) return false;
    if (count > 0) text.remove_prefix(count);
  }
  return true;
}

LocalRequest::LocalRequest(const std::string& name, std::string_view request)
    : socket_(open_socket(name, ::connect)) {
  if (!socket_) {
    state_ = errno == ECONNREFUSED ? State::absent : State::failed;
    return;
  }
  const ucred server = other_side(socket_);
  is_foreign_ = server.uid != ::geteuid();
  if (!is_foreign_ && std::toupper(state_of_task(server.pid)) == 'T') state_ = State::stopped;
  if (!is_foreign_ && state_ == State::waiting && !send_all(socket_, request))
    state_ = State::failed;
  ::shutdown(socket_.get(), SHUT_WR);
}

LocalRequest::State LocalRequest::poll() {
  if (state_ != State::waiting ||
      !read_available(socket_, answer_, is_foreign_ ? refusal.size() : SIZE_MAX))
    return state_;
  socket_ = {};
  if (is_foreign_) return state_ = answer_ == refusal ? State::refused : State::failed;
  return state_ = answer_.empty() ? State::absent : State::answered;
}

LocalRequest::State LocalRequest::wait(Time deadline) {
  while (poll() == State::waiting && await(socket_, POLLIN, deadline)) {
  }
  return state_;
}

std::vector<std::string> local_names_after(const std::string& prefix) {
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t start = line.find(" @" + prefix);
    if (start != std::string::npos) names.insert(line.substr(start + 2 + prefix.size()));
  }
  return {names.begin(), names.end()};
}

}  // namespace weft::status
