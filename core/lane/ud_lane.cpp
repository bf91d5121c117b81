// The ud lane's sending side and its timers. ud_arrivals.cpp has the receiving side.
#include "core/lane/ud_lane.hpp"

#include <algorithm>

namespace weft::lane {

UdFlow& UdLane::open(const EndpointAddress& peer) {
  UdFlow& flow = flows_[peer.endpoint];
  flow.endpoint = peer.endpoint;
  flow.cookie = peer.cookie;
  flow.mtu = std::min(self_.address.mtu(), peer.mtu());
  return flow;
}

void UdLane::set_path(UdFlow& flow, UdQueuePair& queue, const PortEntry& remote) {
  flow.queue = &queue;
  queue.expect_peers(flows_.size());
  flow.destination = UdQueuePair::Destination(remote);
  flow.sender.on_new_path();
  if (flow.sender.has_lost()) add_to_backlog(flow);
}

void UdLane::close(UdFlow& flow) {
  if (std::exchange(flow.closed, true)) return;
  flow.sender.abandon([](void* packet) { UdQueuePair::retire(*static_cast<Buffer*>(packet)); });
  flow.receiver = ReliableReceiver();
  flow.signals.clear();
  flow.timed.unlink();
  flow.backlogged.unlink();
  flow.deliverable.unlink();
  if (!flow.was_reset && (flow.destination.handle != nullptr || flow.details))
    send(flow, DatagramKind::reset, {});
}

void UdLane::forget(UdFlow& flow) {
  last_sender_ = nullptr;
  flows_.erase(std::uint64_t{flow.endpoint});
}

std::byte* UdLane::write_header(UdFlow& flow, std::byte* to, DatagramHeader header) const {
  header.cookie = flow.cookie;
  header.sender = self_.address.endpoint;
  if (!flow.details) header.flags |= DatagramHeader::wants_introduction;
  if (flow.introduced) return store(to, header);
  header.flags |= DatagramHeader::has_introduction;
  return store(store(to, header), self_);
}

Frame UdLane::reserve(UdFlow& flow, FrameRequest) {
  Buffer* staged =
      flow.sender.can_send() && !flow.sender.has_lost() ? flow.queue->stage() : nullptr;
  if (staged == nullptr) return {};
  return {staged->data + header_size(flow), flow.mtu - header_size(flow)};
}

void UdLane::send_staged(UdFlow& flow, DatagramKind kind, std::size_t size, bool is_urgent) {
  Buffer& buffer = flow.queue->take_staged();
  const Transmission sent = flow.sender.send(&buffer);
  const bool asks = sent.wants_acknowledgement || is_urgent;
  write_header(flow, buffer.data,
               {.kind = kind,
                .flags = asks ? DatagramHeader::wants_acknowledgement : std::uint8_t{0},
                .sequence = sent.sequence,
                .expected = flow.receiver.piggyback(),
                .number = sent.number});
  buffer.size = header_size(flow) + size;
  flow.queue->send(flow.destination, buffer);
  start_timer(flow);
  deferral_.on_frame_sent();
}

void UdLane::send_by(UdQueuePair& queue, UdQueuePair::Destination& destination, UdFlow& flow,
                     DatagramHeader header, ByteView body, unsigned flags) {
  std::array<std::byte, sizeof header + sizeof self_ + std::max(management_size, sizeof(PathProbe))>
      bytes;
  static_assert(sizeof bytes <= 512, "it must fit the least MTU");
  header.expected = flow.receiver.piggyback();
  std::byte* next = write_header(flow, bytes.data(), header);
  copy_bytes(next, body.data(), body.size());
  queue.send_copy(destination, {bytes.data(), next + body.size()}, flags);
}

void UdLane::probe_path(UdFlow& flow, UdQueuePair& queue, const PortEntry& remote,
                        const PathProbe& probe) {
  UdQueuePair::Destination destination(remote);
  send_by(queue, destination, flow, {.kind = DatagramKind::path_probe}, bytes_of(probe));
}

void UdLane::signal(UdFlow& flow, Signal signal) {
  if (flow.closed) return;
  flow.signals.push(signal);
  if (!flush(flow)) add_to_backlog(flow);
}

// An earlier copy may still be in the send queue. Each field is one aligned store, and the
// datagram is right with either value.
void UdLane::repeat(UdFlow& flow) {
  const Transmission again = flow.sender.repeat();
  Buffer& buffer = *static_cast<Buffer*>(again.packet);
  buffer.data[offsetof(DatagramHeader, flags)] |= std::byte{DatagramHeader::wants_acknowledgement};
  store(buffer.data + offsetof(DatagramHeader, number), again.number);
  flow.queue->send(flow.destination, buffer);
  // A lost signal says little: they come in bursts, when all connect or close at once.
  if (load<DatagramHeader>(buffer.data).kind != DatagramKind::signal) deferral_.on_loss();
  ++flow.retransmits;
  ++statistics_.retransmits;
}

// False if something had to stay behind for lack of room.
bool UdLane::flush(UdFlow& flow) {
  UdQueuePair& queue = *flow.queue;
  if (flow.receiver.must_acknowledge()) {
    if (!queue.has_room()) return false;
    send(flow, DatagramKind::acknowledgement, bytes_of(flow.receiver.acknowledge()));
  }
  while (flow.sender.has_lost() && queue.has_room()) repeat(flow);
  while (!flow.signals.empty() && flow.sender.can_send_urgent()) {
    Buffer* staged = queue.stage();
    if (staged == nullptr) break;
    const Signal signal = flow.signals.pop();
    store(staged->data + header_size(flow), signal);
    // The disconnection that follows a `drained` brings its acknowledgement.
    send_staged(flow, DatagramKind::signal, sizeof signal, signal.code != Signal::Code::drained);
  }
  return !flow.sender.has_lost() && flow.signals.empty();
}

bool UdLane::progress(FrameSink& visit) {
  const bool delivers = !deliverable_.empty();
  while (!deliverable_.empty()) {
    UdFlow& flow = deliverable_.front();
    const std::vector<std::byte> bytes = flow.receiver.take_ready();
    if (!flow.receiver.has_ready()) flow.deliverable.unlink();
    add_to_backlog(flow);
    Datagram datagram;
    parse_datagram(bytes, self_.address.cookie, datagram);
    if (const Arrival arrival = deliver(flow, datagram); arrival.link != nullptr) {
      visit(flow, arrival.frame);
    }
  }
  for (auto next = backlogged_.begin(); next != backlogged_.end();) {
    UdFlow& flow = *next++;
    if (flow.queue->has_room() && flush(flow)) flow.backlogged.unlink();
  }
  return delivers;
}

void UdLane::run_timers(Time now) {
  earliest_ = never;
  deferral_.on_time(now, flows_.size());
  const auto probe_time = [&](const UdFlow& flow) {
    return flow.is_awaited ? flow.sender.deadline() : deferral_.of_probe(flow.sender.deadline());
  };
  const auto acknowledgement_time = [&](const UdFlow& flow) {
    return deferral_.of_acknowledgement(flow.receiver.deadline());
  };
  // A timer that has not started has no time yet.
  const auto is_due = [&](Time time) { return time <= now || time == never; };
  std::size_t count = 0;
  for (auto next = timed_.begin(); next != timed_.end(); ++count) {
    UdFlow& flow = *next++;
    if (const auto probe = is_due(probe_time(flow)) ? flow.sender.on_time(now) : std::nullopt) {
      send(flow, DatagramKind::probe, {}, *probe);
      if (flow.sender.has_just_fallen_silent()) events_.silences.push_back({flow.owner});
    }
    if (is_due(acknowledgement_time(flow))) flow.receiver.on_time(now);
    if (flow.receiver.must_acknowledge() && !flush(flow)) add_to_backlog(flow);
    earliest_ = std::min({earliest_, probe_time(flow), acknowledgement_time(flow)});
    if (flow.sender.idle() && !flow.receiver.owes_acknowledgement()) flow.timed.unlink();
  }
  // Keeps the scan to a small share of the time however many flows are busy.
  next_timers_ = now + std::chrono::microseconds(20 + count / 4);
}

void UdLane::tick(Time now) {
  if (!timed_.empty() && now >= next_timers_) run_timers(now);
}

Time UdLane::deadline(Time now) {
  run_timers(now);
  if (!deliverable_.empty()) return now;
  return backlogged_.empty() ? earliest_ : std::min(earliest_, now + std::chrono::milliseconds(1));
}

}  // namespace weft::lane
