#include "core/lane/shm_socket.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "core/base/abstract_address.hpp"
#include "core/base/bytes.hpp"
#include "core/base/error.hpp"
#include "core/lane/shm_ring.hpp"

namespace weft::lane::shm {
namespace {

AbstractAddress address_of(std::uint64_t endpoint) {
  return AbstractAddress("weft-shm-{:016x}", endpoint);
}

struct alignas(cmsghdr) Ancillary {
  std::array<std::byte, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))> bytes{};
};

Descriptor new_socket() {
  return Descriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void read_ancillary(msghdr& message, Socket::Received& received) {
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
       item = CMSG_NXTHDR(&message, item)) {
    const auto* data = reinterpret_cast<const std::byte*>(CMSG_DATA(item));
    if (item->cmsg_type == SCM_CREDENTIALS) {
      received.user = load<ucred>(data).uid;
      received.process = load<ucred>(data).pid;
    } else if (item->cmsg_type == SCM_RIGHTS) {
      for (std::size_t at = 0; at + CMSG_LEN(0) < item->cmsg_len; at += sizeof(int)) {
        received.segment = Descriptor(load<int>(data + at));
      }
    }
  }
}

}  // namespace

Result<Socket> Socket::open(std::uint64_t endpoint) {
  Socket opened;
  opened.socket_ = new_socket();
  opened.prober_ = new_socket();
  AbstractAddress name = address_of(endpoint);
  const int on = 1;
  if (!opened.socket_ || !opened.prober_ ||
      ::setsockopt(opened.descriptor(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      ::bind(opened.descriptor(), name.get(), name.size()) != 0) {
    return fail_errno(errno, "cannot open a Unix socket");
  }
  return opened;
}

int Socket::greet(std::uint64_t endpoint, const Greeting& greeting, int segment) const {
  AbstractAddress name = address_of(endpoint);
  iovec body{const_cast<Greeting*>(&greeting), sizeof greeting};
  msghdr message{
      .msg_name = name.get(), .msg_namelen = name.size(), .msg_iov = &body, .msg_iovlen = 1};
  Ancillary ancillary;
  if (segment >= 0) {
    message.msg_control = &ancillary;
    message.msg_controllen = CMSG_SPACE(sizeof segment);
    cmsghdr* item = CMSG_FIRSTHDR(&message);
    item->cmsg_len = CMSG_LEN(sizeof segment);
    item->cmsg_level = SOL_SOCKET;
    item->cmsg_type = SCM_RIGHTS;
    store(reinterpret_cast<std::byte*>(CMSG_DATA(item)), segment);
  }
  return ::sendmsg(descriptor(), &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

// A doorbell that cannot be sent is made up for by the sleeper's next housekeeping.
void Socket::ring_doorbell(std::uint64_t endpoint) const {
  AbstractAddress name = address_of(endpoint);
  ::sendto(descriptor(), "!", 1, MSG_NOSIGNAL, name.get(), name.size());
}

bool Socket::exists(std::uint64_t endpoint) const {
  AbstractAddress name = address_of(endpoint);
  return ::connect(prober_.get(), name.get(), name.size()) == 0 || errno != ECONNREFUSED;
}

std::optional<Socket::Received> Socket::receive() const {
  Greeting greeting;
  iovec body{&greeting, sizeof greeting};
  Ancillary ancillary;
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = &ancillary,
                 .msg_controllen = sizeof ancillary};
  const ssize_t size = ::recvmsg(descriptor(), &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (size < 0) return std::nullopt;

  Received received{.user = static_cast<uid_t>(-1)};
  read_ancillary(message, received);
  received.lost_segment = (message.msg_flags & MSG_CTRUNC) != 0;
  if (size == sizeof greeting && greeting.sender.well_formed() && greeting.ring < max_rings) {
    received.greeting = greeting;
  } else {
    received.invalid = size != 1;
  }
  return received;
}

}  // namespace weft::lane::shm
