// Feeds a broadcast member a series of packets, calls and times. Whatever its neighbours say, it
// must touch only the buffer that it was given, and send only well-formed packets.
#include <cstdlib>
#include <deque>
#include <vector>

#include "core/bcast/datagram_header.hpp"
#include "core/bcast/member.hpp"

namespace {

using namespace weft;
using namespace weft::bcast;

void require(bool holds) {
  if (!holds) std::abort();
}

class CheckingNetwork final : public Network {
 public:
  explicit CheckingNetwork(Edge edges) : edges_(edges) {}

  bool multicast(const Packet& packet) override {
    const auto header = encode_header({}, packet);
    std::vector<std::byte> bytes(header.begin(), header.end());
    bytes.insert(bytes.end(), packet.payload.begin(), packet.payload.end());
    require(decode(bytes).has_value());
    return true;
  }

  void send(Edge edge, const Packet& packet) override {
    require(edge < edges_);
    multicast(packet);
  }

 private:
  Edge edges_;
};

void check_decoders(ByteView bytes) {
  if (const auto received = decode(bytes)) {
    const auto header = encode_header(received->envelope, received->packet);
    require(std::memcmp(header.data(), bytes.data(), header_size) == 0);
  }
  DatagramHeader header;
  const std::size_t size = bytes.size();
  if (take_header(bytes, header) == HeaderCheck::valid) {
    require(bytes.size() + datagram_header_size == size);
  }
}

/// Narrow fields, so that a short run gets past the range checks. check_decoders has the wide ones.
struct Event {
  std::uint8_t action;
  std::uint8_t kind;
  std::uint8_t flags;
  std::uint8_t sender;
  std::int8_t sequence;
  std::int8_t subject;
  std::int8_t count;
  std::uint8_t size;
};

void deliver(Member& member, const Event& event, bool multicast, Time now) {
  const auto header = encode_header({.sender = event.sender % 16U},
                                    {.kind = static_cast<Kind>(event.kind % 16),
                                     .sequence = static_cast<Sequence>(event.sequence) * 3 / 2,
                                     .subject = static_cast<Rank>(event.subject / 8),
                                     .count = static_cast<std::uint32_t>(event.count)});
  std::vector<std::byte> bytes(header.begin(), header.end());
  bytes[2] = static_cast<std::byte>(event.flags % 32);
  bytes.resize(header_size + event.size % 4 * event.size / 4);
  const auto received = decode(bytes);
  if (!received) return;
  if (multicast) {
    member.receive_multicast(received->envelope.sender, received->packet, now);
  } else {
    member.receive_reliable(received->envelope.sender, received->packet, now);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ByteView input = std::as_bytes(std::span(data, size));
  check_decoders(input);

  static const std::vector<std::uint64_t> nodes = {0, 1, 2, 3, 4, 5, 6, 0, 1, 1};
  static const auto tree = std::make_shared<const Tree>(nodes);
  std::uint8_t self = 0;
  if (!take(input, self)) return 0;
  const Position position(tree, self % nodes.size());
  CheckingNetwork network(position.edge_count());
  Member member(position, network, {});
  std::deque<std::vector<std::byte>> buffers;
  Time now;
  for (Event event{}; take(input, event); member.advance(now)) {
    const unsigned action = event.action % 8;
    if (action < 5) deliver(member, event, action < 2, now);
    if (action == 5 && !member.has_left()) {
      member.broadcast(buffers.emplace_back(event.size), event.sender % nodes.size(), nullptr);
    }
    if (action == 6 && member.deadline() != never) now = std::max(now, member.deadline());
    if (action == 7) member.leave();
    while (member.take_completion()) buffers.pop_front();
  }
  return 0;
}
