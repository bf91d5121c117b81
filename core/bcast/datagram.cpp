#include "weft/datagram.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <map>
#include <thread>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/bcast/datagram_header.hpp"
#include "core/bcast/joined_group.hpp"
#include "core/lane/address.hpp"
#include "core/topo/choice.hpp"
#include "core/verbs/datagram_port.hpp"

namespace weft {
namespace {

using bcast::DatagramHeader;

constexpr Duration join_limit = std::chrono::seconds(10);
constexpr Duration flush_limit = std::chrono::seconds(1);

lane::EndpointAddress address_of(const verbs::DatagramPort& queue, const Settings& settings) {
  const verbs::Port& port = queue.port();
  const bool is_ethernet = port.link_layer == verbs::LinkLayer::ethernet;
  return {
      .flags = static_cast<std::uint8_t>(is_ethernet ? lane::EndpointAddress::over_ethernet : 0),
      .mtu_log2 = static_cast<std::uint8_t>(std::countr_zero(verbs::mtu_bytes(port.mtu))),
      .lid = port.lid,
      .pkey = port.pkey,
      .queue_pair = verbs::raw(queue.number()),
      .process = static_cast<std::uint32_t>(::getpid()),
      .gid = port.gid.bytes,
      .cookie = random_id(),
      .node = node_identity(settings),
      .endpoint = random_id()};
}

}  // namespace

class DatagramEndpoint::Impl {
 public:
  Impl(std::unique_ptr<verbs::DatagramPort> queue, const Settings& settings)
      : queue_(std::move(queue)),
        own_(address_of(*queue_, settings)),
        address_(lane::encode(own_)),
        staging_(own_.mtu()),
        statistics_{.endpoints = {own_.endpoint}, .port = queue_->port().name()} {}

  ~Impl() {
    flush();
    while (!groups_.empty()) std::ignore = leave(groups_.begin()->first);
    record_statistics(statistics_);
  }

  const Address& address() const { return address_; }
  std::size_t max_size() const { return own_.mtu() - datagram_header_size; }
  int descriptor() const { return queue_->descriptor(); }
  const Statistics& statistics() const { return statistics_; }

  Status send(const Address& destination, const OutgoingDatagram& datagram) {
    const auto peer = lane::decode(destination);
    if (!peer) return Status::invalid_argument;
    if (!peer->has_port() || peer->is_roce() != own_.is_roce()) return Status::unreachable;
    const auto body = gather(datagram.segments, std::min(own_.mtu(), peer->mtu()));
    if (!body) return Status::too_large;
    ibv_ah* path = path_to(*peer);
    if (path == nullptr) return Status::unreachable;
    const Status status = post({path, verbs::QpNumber{peer->queue_pair}, qkey_},
                               {.cookie = peer->cookie}, datagram, *body);
    if (status == Status::ok) {
      Traffic& traffic = statistics_.lanes[static_cast<std::size_t>(Lane::ud)];
      ++traffic.messages;
      traffic.bytes += body->size();
    }
    return status;
  }

  Status send(MulticastGroup group, const OutgoingDatagram& datagram) {
    const auto found = groups_.find(group);
    if (found == groups_.end()) return Status::invalid_argument;
    const auto body = gather(datagram.segments, own_.mtu());
    if (!body) return Status::too_large;
    if (found->second->has_moved()) [[unlikely]] {
      if (!queue_->is_idle()) return Status::again;
      found->second->follow();
    }
    return post({found->second->path(), verbs::multicast_qp_number, qkey_},
                {.multicast = 1, .cookie = verbs::raw(group)}, datagram, *body);
  }

  Result<MulticastGroup> join(in_addr group_address) {
    const MulticastGroup group{ntohl(group_address.s_addr)};
    if (!IN_MULTICAST(verbs::raw(group))) {
      return fail(Status::invalid_argument, "a multicast address lies in 224.0.0.0/4");
    }
    if (groups_.contains(group)) return fail(Status::in_use, "the group is joined already");
    const verbs::Port& port = queue_->port();
    auto membership =
        cm::Membership::join(port, verbs::raw(group) ^ first_group_address, join_limit);
    if (!membership) return fail(membership);
    if (auto adopted = adopt((*membership)->group().qkey); !adopted) return fail(adopted);
    auto joined = bcast::JoinedGroup::attach(*queue_, std::move(*membership));
    if (!joined) return fail(joined);
    groups_.emplace(group, std::move(*joined));
    return group;
  }

  Result<> leave(MulticastGroup group) {
    const auto node = groups_.extract(group);
    if (!node) return fail(Status::not_found, "the endpoint is not in that multicast group");
    flush();  // Its address handle must outlive its sends.
    return {};
  }

  std::size_t poll(std::span<Datagram> out) {
    // The next batch takes the buffers of this one, so there is one batch for each call.
    if (batch_.empty()) batch_ = queue_->receive();
    std::size_t count = 0;
    for (; count < out.size() && !batch_.empty(); batch_ = batch_.subspan(1)) {
      if (admit(batch_.front().payload, out[count])) ++count;
    }
    return count;
  }

  bool prepare_wait() {
    if (!batch_.empty()) return false;
    queue_->arm();
    batch_ = queue_->receive();
    return batch_.empty();
  }

 private:
  /// The payload in one piece, if it fits a datagram of `mtu` bytes.
  std::optional<ByteView> gather(std::span<const iovec> segments, std::size_t mtu) {
    std::size_t size = 0;
    for (const iovec& segment : segments) {
      if (segment.iov_len > mtu - datagram_header_size - size) return std::nullopt;
      if (segments.size() == 1)
        return ByteView(static_cast<std::byte*>(segment.iov_base), segment.iov_len);
      copy_bytes(staging_.data() + size, segment.iov_base, segment.iov_len);
      size += segment.iov_len;
    }
    return ByteView(staging_.data(), size);
  }

  Status post(const verbs::Destination& destination, DatagramHeader header,
              const OutgoingDatagram& datagram, ByteView body) {
    header.has_data = datagram.data ? 1 : 0;
    header.data = datagram.data.value_or(0);
    return queue_->send(destination, std::as_bytes(std::span(&header, 1)), body);
  }

  ibv_ah* path_to(const lane::EndpointAddress& peer) {
    const std::pair key(verbs::Gid{peer.gid}, peer.lid);
    if (const auto found = paths_.find(key); found != paths_.end()) return found->second.get();
    const verbs::Port& port = queue_->port();
    auto path = verbs::AddressHandle::create(*port.device, port.path_to(key.first, key.second));
    if (!path) {
      warn_once("datagram_path", fmt::format("cannot send datagrams to {}: {}",
                                             lane::describe(peer), path.error().message));
      return nullptr;
    }
    return paths_.emplace(key, std::move(*path)).first->second.get();
  }

  Result<> adopt(verbs::QKey qkey) {
    if (qkey == qkey_) return {};
    if (!groups_.empty()) {
      return fail(Status::in_use,
                  "the group's qkey {:#x} is not that of the endpoint's other "
                  "groups; join it with another endpoint",
                  verbs::raw(qkey));
    }
    auto changed = queue_->set_qkey(qkey);
    if (changed) qkey_ = qkey;
    return changed;
  }

  bool admit(ByteView bytes, Datagram& datagram) {
    DatagramHeader header;
    const bcast::HeaderCheck check = bcast::take_header(bytes, header);
    if (check != bcast::HeaderCheck::valid) {
      ++(check == bcast::HeaderCheck::malformed ? statistics_.dropped_malformed
                                                : statistics_.dropped_version);
      return false;
    }
    const bool multicast = header.multicast != 0;
    if (multicast ? !groups_.contains(static_cast<MulticastGroup>(header.cookie))
                  : header.cookie != own_.cookie) {
      ++statistics_.dropped_stranger;
      return false;
    }
    datagram = {.payload = bytes, .multicast = multicast};
    if (header.has_data != 0) datagram.data = std::uint64_t{header.data};
    return true;
  }

  void flush() {
    const Time give_up = Clock::now() + flush_limit;
    while (!queue_->is_idle() && Clock::now() < give_up) std::this_thread::yield();
  }

  std::unique_ptr<verbs::DatagramPort> queue_;
  lane::EndpointAddress own_;
  Address address_;
  verbs::QKey qkey_ = cm::usual_group_qkey(queue_->port());
  std::vector<std::byte> staging_;
  std::span<const verbs::Datagram> batch_;
  std::map<std::pair<verbs::Gid, std::uint16_t>, verbs::AddressHandle> paths_;
  std::map<MulticastGroup, std::unique_ptr<bcast::JoinedGroup>> groups_;
  Statistics statistics_;
};

Result<DatagramEndpoint> DatagramEndpoint::open(const DatagramOptions& options) {
  if (options.settings == nullptr && !process_settings()) return fail(process_settings());
  const Settings& settings = options.settings != nullptr ? *options.settings : *process_settings();
  const auto port = topo::choose_port(settings);
  if (!port) return fail(port);
  // With this qkey a join seldom changes it, so members and others still reach each other.
  auto queue = verbs::DatagramPort::open(*port, {.qkey = cm::usual_group_qkey(*port),
                                                 .send_depth = options.send_depth,
                                                 .receive_depth = options.receive_depth});
  if (!queue) return fail(queue);
  return DatagramEndpoint(std::make_unique<Impl>(std::move(*queue), settings));
}

DatagramEndpoint::DatagramEndpoint(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
DatagramEndpoint::DatagramEndpoint(DatagramEndpoint&& other) noexcept = default;
DatagramEndpoint& DatagramEndpoint::operator=(DatagramEndpoint&& other) noexcept = default;
DatagramEndpoint::~DatagramEndpoint() = default;

const Address& DatagramEndpoint::address() const noexcept { return impl_->address(); }
std::size_t DatagramEndpoint::max_size() const noexcept { return impl_->max_size(); }

Status DatagramEndpoint::send(const Address& destination,
                              const OutgoingDatagram& datagram) noexcept {
  return impl_->send(destination, datagram);
}

Status DatagramEndpoint::send(MulticastGroup group, const OutgoingDatagram& datagram) noexcept {
  return impl_->send(group, datagram);
}

Result<MulticastGroup> DatagramEndpoint::join(in_addr group_address) {
  return impl_->join(group_address);
}
Result<> DatagramEndpoint::leave(MulticastGroup group) { return impl_->leave(group); }
std::size_t DatagramEndpoint::poll(std::span<Datagram> out) noexcept { return impl_->poll(out); }
bool DatagramEndpoint::prepare_wait() noexcept { return impl_->prepare_wait(); }
int DatagramEndpoint::wait_descriptor() const noexcept { return impl_->descriptor(); }
Statistics DatagramEndpoint::statistics() const { return impl_->statistics(); }

}  // namespace weft
