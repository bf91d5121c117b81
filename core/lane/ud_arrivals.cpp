#include "core/base/log.hpp"
#include "core/lane/ud_lane.hpp"

namespace weft::lane {

void UdLane::count_drop(Verdict verdict, const DatagramHeader& header) {
  if (verdict == Verdict::stranger) {
    ++statistics_.dropped_stranger;
  } else if (verdict == Verdict::malformed) {
    ++statistics_.dropped_malformed;
  } else {
    ++statistics_.dropped_version;
    warn_once("version",
              fmt::format("dropping packets of version {} of Weft's protocol, as this process "
                          "speaks version {}; install the same Weft release on every node",
                          header.version, protocol_version));
  }
}

UdFlow* UdLane::find_sender(const Datagram& datagram) {
  const std::uint64_t sender = datagram.header.sender;
  if (last_sender_ != nullptr && last_sender_->endpoint == sender) return last_sender_;
  if (const auto found = flows_.find(sender); found != flows_.end()) {
    return last_sender_ = &found->second;
  }
  if (datagram.introduction == nullptr || sender == self_.address.endpoint) return nullptr;
  return greeter_(load<Introduction>(datagram.introduction).address);
}

Arrival UdLane::on_datagram(ByteView bytes, const UdQueuePair& queue) {
  Datagram datagram;
  const DatagramHeader& header = datagram.header;
  if (const Verdict verdict = parse_datagram(bytes, self_.address.cookie, datagram);
      verdict != Verdict::valid) [[unlikely]] {
    count_drop(verdict, header);
    return {};
  }
  UdFlow* found = find_sender(datagram);
  if (found == nullptr) [[unlikely]] {
    count_drop(Verdict::stranger, header);
    return {};
  }
  UdFlow& flow = *found;
  if (flow.closed) [[unlikely]] {
    if (header.kind != DatagramKind::reset) send(flow, DatagramKind::reset, {});
    return {};
  }
  flow.heard = true;
  flow.introduced |= (header.flags & DatagramHeader::wants_introduction) == 0;
  if (datagram.introduction != nullptr) [[unlikely]]
    flow.details = load<Introduction>(datagram.introduction).details;

  if (header.kind != DatagramKind::reset && !on_progress(flow, header.expected)) return {};
  Arrival arrival;
  const std::byte* body = datagram.body.data();
  switch (header.kind) {
    case DatagramKind::frame:
    case DatagramKind::piece:
    case DatagramKind::signal:
      arrival = on_sequenced(flow, datagram, bytes);
      break;
    case DatagramKind::acknowledgement:
      if (const auto acknowledgement = load<Acknowledgement>(body);
          on_progress(flow, acknowledgement.expected)) {
        flow.sender.on_acknowledgement(acknowledgement, Clock::now());
      }
      break;
    case DatagramKind::probe:
      flow.receiver.on_probe(header.number);
      break;
    case DatagramKind::management:
      events_.management.push_back({flow.owner, load<decltype(Events::Management::bytes)>(body)});
      break;
    case DatagramKind::reset:
      flow.was_reset = true;
      events_.resets.push_back({flow.owner});
      break;
    case DatagramKind::hint:
      events_.signals.push_back({flow.owner, load<Signal>(body)});
      break;
    case DatagramKind::path_probe:
      events_.probes.push_back({flow.owner, queue.rail(), load<PathProbe>(body)});
      break;
  }
  if (flow.receiver.must_acknowledge() || flow.sender.has_lost()) add_to_backlog(flow);
  return arrival;
}

bool UdLane::on_progress(UdFlow& flow, Sequence expected) {
  const bool plausible = flow.sender.on_progress(
      expected, [](void* packet) { UdQueuePair::retire(*static_cast<Buffer*>(packet)); });
  statistics_.dropped_malformed += plausible ? 0 : 1;
  return plausible;
}

Arrival UdLane::on_sequenced(UdFlow& flow, const Datagram& datagram, ByteView bytes) {
  const DatagramHeader& header = datagram.header;
  const bool asks = (header.flags & DatagramHeader::wants_acknowledgement) != 0;
  const bool is_next =
      flow.receiver.on_packet({nullptr, header.sequence, header.number, asks}, bytes);
  if (flow.receiver.has_ready() && !flow.deliverable.is_linked()) deliverable_.push_back(flow);
  start_timer(flow);
  return is_next ? deliver(flow, datagram) : Arrival{};
}

Arrival UdLane::deliver(UdFlow& flow, const Datagram& datagram) {
  const ByteView body = datagram.body;
  if (datagram.header.kind == DatagramKind::frame && flow.pieces.empty()) [[likely]]
    return {&flow, body};
  if (datagram.header.kind == DatagramKind::signal) {
    events_.signals.push_back({flow.owner, load<Signal>(body.data())});
    return {};
  }
  // What is cut off here makes the frame malformed, which fails its sender.
  const ByteView kept = body.first(std::min(body.size(), max_frame_size + 1 - flow.pieces.size()));
  flow.pieces.insert(flow.pieces.end(), kept.begin(), kept.end());
  if (datagram.header.kind == DatagramKind::piece) return {};
  joined_ = std::exchange(flow.pieces, {});
  return {&flow, joined_};
}

}  // namespace weft::lane
