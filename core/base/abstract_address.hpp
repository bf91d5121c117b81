#pragma once

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <utility>

namespace weft {

/// The name of a Unix socket in the abstract namespace. The kernel frees it with its holder.
class AbstractAddress {
 public:
  /// It allocates nothing, since a short send may ring a doorbell.
  template <typename... Parts>
  explicit AbstractAddress(fmt::format_string<Parts...> name, Parts&&... parts)
      : size_(fmt::format_to_n(&address_.sun_path[1], sizeof address_.sun_path - 1, name,
                               std::forward<Parts>(parts)...)
                  .out -
              reinterpret_cast<char*>(&address_)) {}

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

}  // namespace weft
