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
  if (last_sender_ != nullptr && last_sender_->address.endpoint == sender) return last_sender_;
  if (const auto found = flows_.find(sender); found != flows_.end()) {
    return last_sender_ = &found->second;
  }
  if (datagram.address == nullptr || sender == self_.endpoint) return nullptr;
  events_.newcomers.push_back(&flow_to(load<EndpointAddress>(datagram.address)));
  return events_.newcomers.back();
}

Arrival UdLane::plain_frame(const ibv_wc& completion) {
  if (kind_of(completion) != RequestKind::datagram_receive) return {};
  Datagram datagram;
  const DatagramHeader& header = datagram.header;
  if (parse_datagram(queue_pair_.peek(completion), self_.cookie, datagram) != Verdict::valid ||
      header.kind != DatagramKind::frame || header.flags != 0) {
    return {};
  }
  UdFlow* flow = find_sender(datagram);
  if (flow == nullptr || flow->closed || !flow->receiver.is_simply_next(header.sequence) ||
      !flow->sender.is_plausible(header.expected)) {
    return {};
  }
  return {flow, datagram.body.data(), static_cast<std::uint32_t>(datagram.body.size())};
}

void UdLane::accept_plain_frame(const ibv_wc& completion) {
  UdFlow& flow = *last_sender_;
  const ByteView bytes = queue_pair_.peek(completion);
  const auto header = load<DatagramHeader>(bytes.data());
  flow.heard = flow.introduced = true;
  on_progress(flow, header.expected);
  flow.receiver.on_packet({nullptr, header.sequence, header.number, false}, bytes);
  watch(flow);
  queue_pair_.consume(completion);
}

void UdLane::on_datagram(ByteView bytes, Batch& batch) {
  Datagram datagram;
  const DatagramHeader& header = datagram.header;
  if (const Verdict verdict = parse_datagram(bytes, self_.cookie, datagram);
      verdict != Verdict::valid) [[unlikely]] {
    return count_drop(verdict, header);
  }
  UdFlow* found = find_sender(datagram);
  if (found == nullptr) return count_drop(Verdict::malformed, header);
  UdFlow& flow = *found;
  if (flow.closed) [[unlikely]] {
    if (header.kind != DatagramKind::reset) send_unsequenced(flow, DatagramKind::reset, {});
    return;
  }
  // Whoever sends to us has a flow, which holds our address.
  flow.heard = flow.introduced = true;

  switch (header.kind) {
    case DatagramKind::frame:
    case DatagramKind::signal:
      on_sequenced(flow, datagram, bytes, batch);
      break;
    case DatagramKind::acknowledgement: {
      const auto acknowledgement = load<Acknowledgement>(datagram.body.data());
      if (!on_progress(flow, acknowledgement.expected)) return;
      flow.sender.on_acknowledgement(acknowledgement, Clock::now());
      break;
    }
    case DatagramKind::probe:
      flow.receiver.on_probe(header.number);
      break;
    case DatagramKind::management:
      events_.management.push_back(
          {&flow, load<decltype(Management::bytes)>(datagram.body.data())});
      break;
    case DatagramKind::reset:
      events_.losses.push_back({&flow, true, {}});
      break;
  }
  if (flow.receiver.must_acknowledge() || flow.sender.has_lost()) attend(flow);
}

bool UdLane::on_progress(UdFlow& flow, Sequence expected) {
  const bool plausible = flow.sender.on_progress(
      expected, [&](void* packet) { queue_pair_.retire(*static_cast<Buffer*>(packet)); });
  statistics_.dropped_malformed += plausible ? 0 : 1;
  return plausible;
}

void UdLane::on_sequenced(UdFlow& flow, const Datagram& datagram, ByteView bytes, Batch& batch) {
  const DatagramHeader& header = datagram.header;
  if (!on_progress(flow, header.expected)) return;
  const bool asks = (header.flags & DatagramHeader::wants_acknowledgement) != 0;
  if (flow.receiver.on_packet({nullptr, header.sequence, header.number, asks}, bytes)) {
    deliver(flow, datagram, batch);
  }
  if (flow.receiver.has_ready() && !flow.stocked.is_linked()) stocked_.push_back(flow);
  watch(flow);
}

void UdLane::deliver(UdFlow& flow, const Datagram& datagram, Batch& batch) {
  if (datagram.header.kind == DatagramKind::signal) {
    return signals_.push_back({&flow, load<Signal>(datagram.body.data())});
  }
  batch.add({&flow, datagram.body.data(), static_cast<std::uint32_t>(datagram.body.size())});
}

void UdLane::deliver_held(Batch& batch) {
  while (!stocked_.empty() && batch.room() != 0) {
    UdFlow& flow = stocked_.front();
    Datagram datagram;
    parse_datagram(delivered_.emplace_back(flow.receiver.take_ready()), self_.cookie, datagram);
    deliver(flow, datagram, batch);
    if (!flow.receiver.has_ready()) flow.stocked.unlink();
    attend(flow);
  }
}

}  // namespace weft::lane
