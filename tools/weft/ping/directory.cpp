#include "tools/weft/ping/directory.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "tools/weft/ping/tester.hpp"

namespace weft::tool {
namespace {

using SocketName = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

SocketName socket_name(const cm::Address& address) {
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* name = nullptr;
  const int error = ::getaddrinfo(to_string(cm::Address{address.host}).c_str(),
                                  std::to_string(address.port).c_str(), &hints, &name);
  if (error != 0)
    stop(Status::invalid_argument, "cannot use {}: {}", to_string(address), ::gai_strerror(error));
  return {name, ::freeaddrinfo};
}

int open_stream(const addrinfo& name) {
  const int stream = ::socket(name.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  must_succeed(stream >= 0, "open a socket");
  return stream;
}

}  // namespace

Directory::Directory(const cm::Address& local, const cm::Address& listed) : address_(local) {
  const SocketName name = socket_name(local);
  socket_ = open_stream(*name);
  const int yes = 1;
  ::setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (::bind(socket_, name->ai_addr, name->ai_addrlen) != 0 || ::listen(socket_, 8) != 0 ||
      ::getsockname(socket_, name->ai_addr, &name->ai_addrlen) != 0) {
    const int error = errno;
    ::close(socket_);
    stop(Status::system_error, "cannot listen on {}: {}{}", to_string(local),
         std::generic_category().message(error),
         error == EADDRNOTAVAIL ? "; use an address of this host, such as 127.0.0.1 or 0.0.0.0"
                                : "");
  }
  // IPv4 and IPv6 keep the port in the same place.
  address_.port = be16toh(reinterpret_cast<const sockaddr_in*>(name->ai_addr)->sin_port);
  server_ = std::thread([this, text = to_string(listed)] {
    for (int client = 0; (client = ::accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      ::send(client, text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      ::close(client);
    }
  });
}

Directory::~Directory() {
  ::shutdown(socket_, SHUT_RDWR);
  server_.join();
  ::close(socket_);
}

cm::Address ask_directory(const cm::Address& server, std::chrono::milliseconds limit) {
  const SocketName name = socket_name(server);
  const int stream = open_stream(*name);
  const timeval patience = {limit.count() / 1000, limit.count() % 1000 * 1000};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(stream, SOL_SOCKET, option, &patience, sizeof patience);
  }
  char text[128];
  const bool connected = ::connect(stream, name->ai_addr, name->ai_addrlen) == 0;
  const ssize_t size = connected ? ::recv(stream, text, sizeof text, MSG_WAITALL) : -1;
  const int error = errno == EINPROGRESS || errno == EAGAIN ? ETIMEDOUT : errno;
  ::close(stream);
  if (size < 0) {
    stop(Status::unreachable, "cannot reach {}: {}; {}", to_string(server),
         std::generic_category().message(error),
         error == ECONNREFUSED ? "nothing listens on that port: start `weft ping --listen` there, "
                                 "with the same --engine"
                               : "check that the host is up");
  }
  const std::string_view answer(text, size);
  if (answer.starts_with("weft:")) return must(cm::Address::parse(answer));
  stop(Status::protocol_error, "what listens on {} is not `weft ping`", to_string(server));
}

}  // namespace weft::tool
