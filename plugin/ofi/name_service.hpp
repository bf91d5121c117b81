// A node and a service cannot be turned into a Weft address by arithmetic, since the address holds
// a random cookie. So an endpoint that is named by a socket address listens there, and writes its
// Weft address to whoever connects. No data travels this way, and MPI jobs never use it.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <memory>
#include <thread>

#include "plugin/ofi/object.hpp"
#include "plugin/ofi/socket_address.hpp"
#include "weft/address.hpp"

namespace weft::ofi {

class NameServer {
 public:
  static Result<std::unique_ptr<NameServer>> start(const SocketAddress& name,
                                                   const Address& address);
  ~NameServer();

  /// Where peers find it.
  const SocketAddress& name() const { return name_; }

 private:
  explicit NameServer(int listener) : listener_(listener) {}
  void serve(const Address& address) const;

  OwnedDescriptor listener_;
  SocketAddress name_;
  pid_t process_ = getpid();
  std::thread thread_;
};

/// Asks the endpoint with this name for its address. It may be starting still, so this keeps
/// trying for PEER_TIMEOUT or ten seconds, whichever is shorter.
Result<Address> look_up_name(const SocketAddress& name);

}  // namespace weft::ofi
