// The exchanges of rdma-core's rping and udaddy.

#include <endian.h>

#include <algorithm>

#include "tools/weft/ping/protocols.hpp"

namespace weft::tool {
namespace {

/// rping's control messages: the client sends a range, and the server the same size of anything.
class RpingControl {
 public:
  void attach(Link& link) {
    outgoing_ = link.allocate(sizeof(RemoteRange));
    incoming_ = link.allocate(sizeof(RemoteRange));
    link.post_receive(incoming_);
  }
  void send(Conversation& conversation, const RemoteRange& range = {}) const {
    std::ranges::copy(bytes_of(range), outgoing_.begin());
    conversation.send(outgoing_);
  }
  RemoteRange take(Conversation& conversation, const ibv_wc& arrival) const {
    if (arrival.byte_len != sizeof(RemoteRange)) {
      stop(Status::protocol_error, "the peer does not speak rping's protocol");
    }
    const auto range = message_in<RemoteRange>(incoming_);
    conversation.first().post_receive(incoming_);
    return range;
  }
  RemoteRange receive(Conversation& conversation) const {
    return take(conversation, conversation.receive());
  }

 private:
  std::span<std::byte> outgoing_;
  std::span<std::byte> incoming_;
};

/// udaddy checks no contents, so all its datagrams share one buffer.
std::span<std::byte> post_burst(Conversation& conversation, const PingPlan& plan) {
  conversation.require_fit(plan.size);
  const auto buffer = conversation.first().allocate(verbs::grh_size + plan.size);
  for (std::uint64_t posted = 0; posted < plan.count; ++posted)
    conversation.first().post_receive(buffer);
  return buffer;
}

ibv_wc receive_burst(Conversation& conversation, const PingPlan& plan) {
  ibv_wc last = {};
  for (std::uint64_t received = 0; received < plan.count; ++received) {
    const auto arrival = conversation.receive(conversation.timeout());
    if (!arrival) stop(Status::timed_out, "only {} of {} datagrams arrived", received, plan.count);
    if (arrival->byte_len != verbs::grh_size + plan.size) {
      stop(Status::protocol_error, "a datagram has {} bytes instead of {}",
           arrival->byte_len - verbs::grh_size, plan.size);
    }
    last = *arrival;
  }
  return last;
}

void send_burst(Conversation& conversation, const PingPlan& plan) {
  const auto data = conversation.first().allocate(plan.size);
  fill_pattern(data, 0);
  // The stock server sends its replies to the QP that the immediate data names.
  for (std::uint64_t sent = 0; sent < plan.count; ++sent)
    conversation.send(data, conversation.first().qp_number());
}

}  // namespace

void rping_client(Conversation& conversation, const PingPlan& plan) {
  RpingControl control;
  dial_and_report(conversation, plan, [&](Link& link, const cm::Event&) {
    control.attach(link);
    return std::vector<std::byte>();
  });
  Link& link = conversation.first();
  const auto source = link.allocate(plan.size);
  const auto sink = link.allocate(plan.size);
  RoundTrips trips;
  while (trips.count() < plan.count && !interrupted()) {
    // The stock server takes the buffer for a C string.
    fill_pattern(source, trips.count());
    source.back() = std::byte{0};
    const auto start = TestClock::now();
    for (const auto range : {source, sink}) {
      control.send(conversation, link.advertise(range));
      control.receive(conversation);
    }
    const Seconds time = TestClock::now() - start;
    check_pattern(sink.first(plan.size - 1), plan.size - 1, trips.count());
    trips.add(time);
  }
  trips.report(trips.count(), plan.size);
  conversation.hang_up();
}

void rping_server(Conversation& conversation, const PingPlan& plan) {
  RpingControl control;
  conversation.answer(1, [&](Link& link, const cm::Event&) {
    control.attach(link);
    return std::vector<std::byte>();
  });
  const auto buffer = conversation.first().allocate(plan.size);
  std::uint64_t served = 0;
  for (; const auto arrival = conversation.receive_unless_left(); ++served) {
    const RemoteRange source = control.take(conversation, *arrival);
    const std::size_t size = be32toh(source.size);
    if (size > buffer.size()) {
      stop(Status::too_large, "the client's messages have {} bytes; give this side --size {}", size,
           size);
    }
    conversation.rdma(IBV_WR_RDMA_READ, buffer.first(size), source);
    control.send(conversation);
    const RemoteRange sink = control.receive(conversation);
    conversation.rdma(IBV_WR_RDMA_WRITE,
                      buffer.first(std::min<std::size_t>(size, be32toh(sink.size))), sink);
    control.send(conversation);
  }
  say("{} messages read and written back", served);
}

void udaddy_client(Conversation& conversation, const PingPlan& plan) {
  dial_and_report(conversation, plan, [&](Link&, const cm::Event&) {
    post_burst(conversation, plan);
    return std::vector<std::byte>();
  });
  const auto start = TestClock::now();
  send_burst(conversation, plan);
  receive_burst(conversation, plan);
  say("{} datagrams of {} bytes sent and as many received in {:.1f} us", plan.count, plan.size,
      Seconds(TestClock::now() - start).count() * 1e6);
}

void udaddy_server(Conversation& conversation, const PingPlan& plan) {
  std::span<std::byte> buffer;
  cm::QKey qkey = {};
  conversation.answer(1, [&](Link&, const cm::Event& event) {
    qkey = event.qkey;
    buffer = post_burst(conversation, plan);
    return std::vector<std::byte>();
  });
  ibv_wc last = receive_burst(conversation, plan);
  if (plan.count != 0) conversation.first().aim_at_sender(last, buffer, qkey);
  send_burst(conversation, plan);
  say("{} datagrams of {} bytes received and as many sent", plan.count, plan.size);
}

}  // namespace weft::tool
