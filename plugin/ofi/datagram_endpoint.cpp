#include "plugin/ofi/datagram_endpoint.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>

namespace weft::ofi {

/// What fi_join returns. Closing it leaves the group.
class DatagramEndpoint::Membership : public fid_mc {
 public:
  using Handle = fid_mc;

  Membership(DatagramEndpoint& endpoint, MulticastGroup group, void* context)
      : fid_mc{identity<Membership>(FI_CLASS_MC, context),
               group_address_bit | static_cast<fi_addr_t>(group)},
        endpoint_(endpoint),
        group_(group) {}

  void before_close() {
    const std::lock_guard lock(endpoint_->mutex());
    if (const Result<> left = endpoint_->core_->leave(group_); !left) report(left.error());
  }

 private:
  Use<DatagramEndpoint> endpoint_;
  MulticastGroup group_;
};

Result<Address> DatagramEndpoint::open() {
  auto opened = weft::DatagramEndpoint::open();
  if (!opened) return tl::unexpected(opened.error());
  core_ = std::move(*opened);
  return core_->address();
}

Status DatagramEndpoint::send_to(PeerId peer, const OutgoingDatagram& datagram) {
  if (peer != any_peer && (peer & group_address_bit) != 0) {
    return core_->send(static_cast<MulticastGroup>(peer & UINT32_MAX), datagram);
  }
  const std::optional<Address> address = addresses().table().lookup(peer);
  return address ? core_->send(*address, datagram) : Status::invalid_argument;
}

Status DatagramEndpoint::send(const Send& send) {
  if (has(send.flags, Flags::tagged)) return Status::unsupported;
  if (send.segments.size() > max_segments) return Status::invalid_argument;
  OutgoingDatagram datagram{.segments = send.segments};
  if (has(send.flags, Flags::has_data)) datagram.data = send.data;
  const std::lock_guard lock(mutex());
  const Status status = send_to(send.peer, datagram);
  if (status == Status::ok)
    finish({.context = send.context, .operation = Operation::send}, send.flags);
  return status;
}

Status DatagramEndpoint::receive(const Receive& receive) {
  if (receive.flags != Flags::none && receive.flags != Flags::report) return Status::unsupported;
  if (receive.segments.size() > max_segments) return Status::invalid_argument;
  PostedReceive posted{.context = receive.context, .flags = receive.flags};
  std::ranges::copy(receive.segments, posted.segments.begin());
  const std::lock_guard lock(mutex());
  posted_.push_back(posted);
  return Status::ok;
}

Status DatagramEndpoint::cancel_receive(void* context) {
  const std::lock_guard lock(mutex());
  const auto found = std::ranges::find(posted_, context, &PostedReceive::context);
  if (found == posted_.end()) return Status::not_found;
  posted_.erase(found);
  finish({.context = context, .operation = Operation::receive, .status = Status::cancelled},
         Flags::report);
  return Status::ok;
}

// Datagrams for which no receive is posted stay in the core, as far as it has room.
void DatagramEndpoint::collect(Queues) {
  constexpr unsigned polls_before_yield = 256;
  const std::span room(arrivals_.data(), std::min(arrivals_.size(), posted_.size()));
  const std::size_t count = core_->poll(room);
  for (const Datagram& datagram : room.first(count)) fill_receive(datagram);
  fruitless_polls_ = count != 0 ? 0 : fruitless_polls_ + 1;
  if (fruitless_polls_ >= polls_before_yield) sched_yield();
}

// One that no receive awaits would keep the caller awake, so here it is dropped, as libfabric
// allows. The bound keeps a flood from holding the caller; the descriptor then stays readable.
void DatagramEndpoint::prepare_wait() {
  constexpr int most_rounds = 1024;
  for (int round = 0; round != most_rounds && !core_->prepare_wait(); ++round) {
    if (posted_.empty()) {
      core_->poll(arrivals_);
    } else {
      collect(Queues::receive);
    }
  }
}

void DatagramEndpoint::fill_receive(const Datagram& datagram) {
  const PostedReceive posted = posted_.front();
  posted_.pop_front();
  std::span<const std::byte> rest = datagram.payload;
  for (const iovec& segment : posted.segments) {
    const std::size_t size = std::min(segment.iov_len, rest.size());
    if (size != 0) std::memcpy(segment.iov_base, rest.data(), size);
    rest = rest.subspan(size);
  }
  finish({.context = posted.context,
          .buffer = posted.segments.front().iov_base,
          .length = datagram.payload.size() - rest.size(),
          .data = datagram.data.value_or(0),
          .overflow = rest.size(),
          .operation = Operation::receive,
          .status = rest.empty() ? Status::ok : Status::truncated,
          .has_data = datagram.data.has_value()},
         posted.flags);
}

void DatagramEndpoint::finish(const Completion& completion, Flags flags) {
  const bool failed = completion.status != Status::ok;
  if (failed || has(flags, Flags::report)) deliver(completion);
  if (Counter* bound = counter(completion.operation)) failed ? bound->add_errors(1) : bound->add(1);
}

int DatagramEndpoint::join_group(const void* address, std::uint64_t flags, fid_mc** group,
                                 void* context) {
  if ((flags & ~(FI_SEND | FI_RECV)) != 0) return -FI_EBADFLAGS;
  const auto socket = SocketAddress::from_bytes(address, sizeof(sockaddr_in));
  const std::optional<in_addr> group_address = socket ? socket->multicast_group() : std::nullopt;
  if (!group_address) {
    return report({Status::invalid_argument,
                   "fi_join takes a sockaddr_in with a multicast address, such as 239.1.2.3"});
  }
  const std::lock_guard lock(mutex());
  const Result<MulticastGroup> joined = core_->join(*group_address);
  if (!joined) return report(joined.error());
  hand_over(std::make_unique<Membership>(*this, *joined, context), group);
  events()->announce(FI_JOIN_COMPLETE, {&(*group)->fid, context});
  return 0;
}

}  // namespace weft::ofi
