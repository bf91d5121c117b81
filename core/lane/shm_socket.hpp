#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "core/base/descriptor.hpp"
#include "core/lane/address.hpp"

namespace weft::lane::shm {

/// Offers the sender's segment, which travels with it, and a ring there to write to.
struct Greeting {
  EndpointAddress sender;
  std::uint64_t cookie = 0;        ///< The receiver's.
  std::uint64_t cookie_place = 0;  ///< Where the sender keeps its own, to try single copies on.
  std::uint32_t ring = 0;
  std::uint32_t refusal = 0;  ///< If not 0, the errno value of why the sender cannot attach.
};
static_assert(sizeof(Greeting) == 88);

/// An endpoint's abstract Unix datagram socket: it passes segments and is the doorbell.
class Socket {
 public:
  /// Without a segment, a request for one.
  struct Received {
    std::optional<Greeting> greeting;  ///< Empty for a doorbell or for anything invalid.
    bool invalid = false;
    bool lost_segment = false;  ///< One was sent, but no descriptor was free for it.
    Descriptor segment;
    uid_t user = 0;
    pid_t process = 0;  ///< 0 if it is in a PID namespace that this process cannot see.
  };

  static Result<Socket> open(std::uint64_t endpoint);

  int descriptor() const { return socket_.get(); }

  /// Returns 0 or an errno value. `segment` may be -1.
  int greet(std::uint64_t endpoint, const Greeting& greeting, int segment) const;
  void ring_doorbell(std::uint64_t endpoint) const;
  /// Whether the endpoint's socket still exists. Does not wake its owner.
  bool exists(std::uint64_t endpoint) const;

  std::optional<Received> receive() const;

 private:
  Descriptor socket_;
  Descriptor prober_;
};

}  // namespace weft::lane::shm
