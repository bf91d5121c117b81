#include <endian.h>

#include <algorithm>

#include "tools/weft/ping/protocols.hpp"

namespace weft::tool {
namespace {

constexpr std::uint32_t echo_version = 0x57504E01;  // "WPN", 1
/// In place of a sequence number: UD has no connection whose end could say so.
constexpr std::uint32_t farewell = UINT32_MAX;
constexpr Seconds datagram_patience{2};

/// The private data of a request and of its reply. Big-endian.
struct EchoRequest {
  std::uint32_t version;
  std::uint32_t size;
  std::uint32_t connections;
  std::uint32_t carries_data;
};
struct EchoReply {
  RemoteRange buffer;
  std::uint32_t srq_number;
  std::uint32_t reserved;
};

/// The filled part of `buffer`, or nothing if the echo was lost.
std::optional<std::span<std::byte>> await_echo(Conversation& conversation,
                                               std::span<std::byte> buffer,
                                               std::uint32_t sequence) {
  Link& link = conversation.first();
  const bool is_reliable = link.id().type() == cm::QpType::rc;
  for (;;) {
    const auto arrival =
        is_reliable ? conversation.receive() : conversation.receive(datagram_patience);
    if (!arrival) return std::nullopt;
    if (be32toh(arrival->imm_data) == sequence) return buffer_of(*arrival);
    link.post_receive(buffer);
  }
}

void exchange_echoes(Conversation& conversation, const PingPlan& plan, const EchoReply& reply) {
  Link& link = conversation.first();
  const bool reads_back = link.id().type() == cm::QpType::xrc_send;
  const auto outgoing = link.allocate(plan.size);
  const auto incoming = link.allocate(link.receive_offset() + plan.size);
  link.aim_at_srq(be32toh(reply.srq_number));
  if (!reads_back) link.post_receive(incoming);

  RoundTrips trips;
  std::uint32_t sequence = 0;
  for (; sequence < plan.count && !interrupted(); ++sequence) {
    fill_pattern(outgoing, sequence);
    auto start = TestClock::now();
    conversation.send(outgoing, sequence);
    if (reads_back) {
      start = TestClock::now();
      conversation.rdma(IBV_WR_RDMA_WRITE, outgoing, reply.buffer);
      conversation.rdma(IBV_WR_RDMA_READ, incoming, reply.buffer);
    }
    const auto echo = reads_back ? incoming : await_echo(conversation, incoming, sequence);
    if (!echo) continue;
    trips.add(TestClock::now() - start);
    check_pattern(echo->subspan(link.receive_offset()), plan.size, sequence);
    if (!reads_back) link.post_receive(incoming);
  }
  if (link.id().type() == cm::QpType::ud) {
    for (int copy = 0; copy < 5; ++copy) conversation.send({}, farewell);
  }
  trips.report(sequence, plan.size);
}

}  // namespace

void RoundTrips::add(Seconds time) {
  ++count_;
  least_ = std::min(least_, time);
  most_ = std::max(most_, time);
  total_ += time;
}

void RoundTrips::report(std::uint64_t sent, std::uint64_t size) const {
  if (sent == 0) return;
  if (count_ == 0) stop(Status::timed_out, "none of {} messages came back", sent);
  say("{} messages of {} bytes sent, {} came back intact, {} lost", sent, size, count_,
      sent - count_);
  say("round-trip latency: min {:.1f} us, mean {:.1f} us, max {:.1f} us", least_.count() * 1e6,
      total_.count() * 1e6 / count_, most_.count() * 1e6);
}

std::vector<std::byte> dial_and_report(Conversation& conversation, const PingPlan& plan,
                                       const Conversation::Prepare& prepare) {
  const auto start = TestClock::now();
  auto reply = conversation.dial(plan.server, plan.connections, prepare);
  const Seconds time = TestClock::now() - start;
  say("{} connection{} ({}) in {:.3f} ms: {:.0f} connections per second", plan.connections,
      plan.connections == 1 ? "" : "s", to_string(conversation.first().id().type()),
      time.count() * 1e3, plan.connections / time.count());
  catch_interrupt();
  return reply;
}

void echo_client(Conversation& conversation, const PingPlan& plan) {
  const auto reply = dial_and_report(conversation, plan, [&](Link& link, const cm::Event&) {
    const bool is_first = &link == &conversation.first();
    if (is_first) conversation.require_fit(plan.size);
    return bytes_of(EchoRequest{htobe32(echo_version), htobe32(plan.size),
                                htobe32(plan.connections), htobe32(is_first)});
  });
  exchange_echoes(conversation, plan, message_in<EchoReply>(reply));
  conversation.hang_up();
}

void echo_server(Conversation& conversation, const PingPlan& /*plan*/) {
  std::uint64_t connections = 1;
  std::uint64_t size = 0;
  cm::QKey qkey = {};
  std::span<std::byte> buffer;
  std::span<std::byte> echo;
  conversation.answer(connections, [&](Link& link, const cm::Event& event) {
    const auto request = message_in<EchoRequest>(event.private_data);
    connections = be32toh(request.connections);
    size = be32toh(request.size);
    if (be32toh(request.version) != echo_version || size > longest_ping ||
        connections > most_connections) {
      stop(Status::protocol_error, "the client speaks another protocol; see --protocol");
    }
    if (request.carries_data == 0) return std::vector<std::byte>();
    conversation.set_first(link);
    conversation.require_fit(size);
    qkey = event.qkey;
    buffer = link.allocate(link.receive_offset() + size);
    link.post_receive(buffer);
    echo = link.allocate(size);
    return bytes_of(EchoReply{link.advertise(echo), htobe32(link.id().srq_number())});
  });
  if (buffer.data() == nullptr) stop(Status::peer_failed, "the client hung up during set-up");

  Link& link = conversation.first();
  const cm::QpType type = link.id().type();
  std::uint64_t echoed = 0;
  for (; auto arrival = conversation.receive_unless_left(); ++echoed) {
    const std::uint32_t sequence = be32toh(arrival->imm_data);
    if (sequence == farewell) break;
    const auto payload = buffer_of(*arrival).subspan(link.receive_offset());
    check_pattern(payload, size, sequence);
    if (type == cm::QpType::ud) link.aim_at_sender(*arrival, buffer, qkey);
    if (type != cm::QpType::xrc_receive) std::ranges::copy(payload, echo.begin());
    link.post_receive(buffer);
    if (type != cm::QpType::xrc_receive) conversation.send(echo, sequence);
  }
  if (type != cm::QpType::ud) conversation.await_hang_up();
  say("{} messages of {} bytes arrived intact", echoed, size);
}

}  // namespace weft::tool
