// The ud lane's sending side and its timers. ud_arrivals.cpp has the receiving side.
#include "core/lane/ud_lane.hpp"

#include <algorithm>

namespace weft::lane {
namespace {

/// Long enough to outlast an outage at first contact, when the neighbour cannot be resolved.
constexpr Duration path_patience = std::chrono::seconds(10);
constexpr Duration path_retry = std::chrono::milliseconds(100);

}  // namespace

UdLane::UdLane(const verbs::Port& port, BufferPool& pool, const EndpointAddress& self,
               std::vector<SignalArrival>& signals, Statistics& statistics)
    : port_(port),
      pool_(pool),
      self_(self),
      signals_(signals),
      statistics_(statistics),
      queue_pair_(port, pool) {}

UdFlow& UdLane::flow_to(const EndpointAddress& peer) {
  auto [found, is_new] = flows_.try_emplace(peer.endpoint);
  UdFlow& flow = found->second;
  if (is_new) {
    flow.address = peer;
    flow.destination.queue_pair = peer.queue_pair;
    flow.mtu = std::min(self_.mtu(), peer.mtu());
  }
  return flow;
}

void UdLane::close(UdFlow& flow) {
  if (std::exchange(flow.closed, true)) return;
  flow.sender.abandon([&](void* packet) { queue_pair_.retire(*static_cast<Buffer*>(packet)); });
  flow.receiver = ReliableReceiver();
  flow.signals.clear();
  flow.timed.unlink();
  flow.needy.unlink();
  flow.stocked.unlink();
  if (flow.destination.path != nullptr || flow.introduced) {
    send_unsequenced(flow, DatagramKind::reset, {});
  }
}

const UdQueuePair::Destination& UdLane::destination(UdFlow& flow) {
  if (flow.destination.path == nullptr) [[unlikely]]
    find_path(flow);
  return flow.destination;
}

void UdLane::find_path(UdFlow& flow) {
  const std::pair key{verbs::Gid{flow.address.gid}, flow.address.lid};
  auto found = paths_.find(key);
  if (found == paths_.end()) {
    if (Clock::now() < flow.next_path_attempt) return;
    auto path = verbs::AddressHandle::create(*port_.device, port_.path_to(key.first, key.second));
    if (!path) {
      const Time now = Clock::now();
      flow.next_path_attempt = now + path_retry;
      flow.pathless_since = std::min(flow.pathless_since, now);
      if (now - flow.pathless_since >= path_patience) {
        events_.losses.push_back({&flow, false, path.error().message});
      }
      return;
    }
    found = paths_.emplace(key, std::move(*path)).first;
  }
  flow.destination.path = found->second.get();
}

std::byte* UdLane::write_header(UdFlow& flow, std::byte* to, DatagramHeader header) const {
  header.cookie = flow.address.cookie;
  header.sender = self_.endpoint;
  if (flow.introduced) return store(to, header);
  header.flags |= DatagramHeader::has_address;
  return store(store(to, header), self_);
}

bool UdLane::stage(Buffer* (BufferPool::*take)()) {
  if (staged_ == nullptr) staged_ = (pool_.*take)();
  return staged_ != nullptr && queue_pair_.has_room();
}

Frame UdLane::reserve(UdFlow& flow) {
  if (!flow.sender.can_send() || flow.sender.has_lost() || !stage(&BufferPool::take)) return {};
  return {staged_->data + header_size(flow), flow.mtu - header_size(flow)};
}

void UdLane::send_staged(UdFlow& flow, DatagramKind kind, std::size_t size) {
  Buffer& buffer = *std::exchange(staged_, nullptr);
  const Transmission sent = flow.sender.send(&buffer);
  const bool asks = sent.wants_acknowledgement || kind == DatagramKind::signal;
  write_header(flow, buffer.data,
               {.kind = kind,
                .flags = asks ? DatagramHeader::wants_acknowledgement : std::uint8_t{0},
                .sequence = sent.sequence,
                .expected = flow.receiver.piggyback(),
                .number = sent.number});
  buffer.size = header_size(flow) + size;
  buffer.last_send = 0;
  queue_pair_.send(destination(flow), buffer);
  watch(flow);
}

bool UdLane::send_unsequenced(UdFlow& flow, DatagramKind kind, ByteView body,
                              TransmissionNumber number) {
  std::array<std::byte, sizeof(DatagramHeader) + sizeof self_ + management_size> bytes;
  std::byte* next = write_header(flow, bytes.data(), {.kind = kind, .number = number});
  copy_bytes(next, body.data(), body.size());
  return queue_pair_.send_copy(destination(flow), {bytes.data(), next + body.size()});
}

void UdLane::send_management(UdFlow& flow, ByteView message) {
  send_unsequenced(flow, DatagramKind::management, message);
}

void UdLane::signal(UdFlow& flow, Signal signal) {
  if (flow.closed) return;
  flow.signals.push(signal);
  if (!serve(flow)) attend(flow);
}

// An earlier copy may still be in the send queue. Each field is one aligned store, and the
// datagram is right with either value.
void UdLane::repeat(UdFlow& flow) {
  const Transmission again = flow.sender.repeat();
  Buffer& buffer = *static_cast<Buffer*>(again.packet);
  buffer.data[offsetof(DatagramHeader, flags)] |= std::byte{DatagramHeader::wants_acknowledgement};
  store(buffer.data + offsetof(DatagramHeader, number), again.number);
  queue_pair_.send(destination(flow), buffer);
  ++flow.retransmits;
  ++statistics_.retransmits;
}

// False if something had to stay behind for lack of room.
bool UdLane::serve(UdFlow& flow) {
  if (flow.receiver.must_acknowledge()) {
    if (!queue_pair_.has_room()) return false;
    const Acknowledgement acknowledgement = flow.receiver.acknowledge();
    send_unsequenced(flow, DatagramKind::acknowledgement,
                     std::as_bytes(std::span(&acknowledgement, 1)));
  }
  while (flow.sender.has_lost() && queue_pair_.has_room()) repeat(flow);
  while (!flow.signals.empty() && flow.sender.can_send_urgent() && stage(&BufferPool::take)) {
    store(staged_->data + header_size(flow), flow.signals.pop());
    send_staged(flow, DatagramKind::signal, sizeof(Signal));
  }
  return !flow.sender.has_lost() && flow.signals.empty();
}

void UdLane::serve_needy() {
  for (auto next = needy_.begin(); next != needy_.end() && queue_pair_.has_room();) {
    UdFlow& flow = *next++;
    if (serve(flow)) flow.needy.unlink();
  }
}

void UdLane::run_timers(Time now) {
  earliest_ = never;
  std::size_t count = 0;
  for (auto next = timed_.begin(); next != timed_.end(); ++count) {
    UdFlow& flow = *next++;
    if (const auto probe = flow.sender.on_time(now)) {
      send_unsequenced(flow, DatagramKind::probe, {}, *probe);
    }
    flow.receiver.on_time(now);
    if (flow.receiver.must_acknowledge() && !serve(flow)) attend(flow);
    earliest_ = std::min({earliest_, flow.sender.deadline(), flow.receiver.deadline()});
    if (flow.sender.idle() && !flow.receiver.owes_acknowledgement()) flow.timed.unlink();
  }
  // Keeps the scan to a small share of the time however many flows are busy.
  next_timers_ = now + std::chrono::microseconds(20 + count / 4);
}

void UdLane::tick(Time now) {
  if (!needy_.empty()) serve_needy();
  if (!timed_.empty() && now >= next_timers_) run_timers(now);
}

Time UdLane::deadline(Time now) {
  run_timers(now);
  if (has_held()) return now;
  return needy_.empty() ? earliest_ : std::min(earliest_, now + std::chrono::milliseconds(1));
}

}  // namespace weft::lane
