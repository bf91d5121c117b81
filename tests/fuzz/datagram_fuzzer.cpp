// Parses a series of datagrams, and gives the valid ones to the reliability machines.
#include <fuzzer/FuzzedDataProvider.h>

#include "core/lane/datagram_format.hpp"
#include "core/lane/signal.hpp"
#include "tests/fuzz/require.hpp"

namespace {

using namespace weft;
using namespace weft::lane;
using fuzz::require;

constexpr std::uint64_t own_cookie = 0;

class Flow {
 public:
  void on_datagram(ByteView bytes) {
    Datagram datagram;
    if (parse_datagram(bytes, own_cookie, datagram) != Verdict::valid) return;
    const DatagramHeader& header = datagram.header;
    require(header.cookie == own_cookie && header.version == protocol_version);
    require(fuzz::lies_within(datagram.body, bytes));
    if (datagram.introduction != nullptr) {
      require(load<Introduction>(datagram.introduction).address.mtu() >= 512);
    }
    if (header.kind == DatagramKind::path_probe) {
      const auto probe = load<PathProbe>(datagram.body.data());
      require(probe.from < probe.table.count && probe.table.count <= max_ports);
    }
    if (header.kind == DatagramKind::signal) require(datagram.body.size() == sizeof(Signal));
    if (header.kind == DatagramKind::management) require(datagram.body.size() == management_size);
    if (header.kind == DatagramKind::frame) on_frame(header, bytes);
    if (header.kind == DatagramKind::probe) receiver_.on_probe(header.number);
    if (header.kind == DatagramKind::acknowledgement) {
      const auto acknowledgement = load<Acknowledgement>(datagram.body.data());
      if (on_progress(acknowledgement.expected)) sender_.on_acknowledgement(acknowledgement, {});
    }
  }

  void send() {
    while (sender_.has_lost()) {
      const Sequence repeated = sender_.repeat().sequence;
      require(repeated.value >= released_ && repeated.value < sent_);
    }
    while (sender_.can_send()) require(sender_.send(nullptr).sequence.value == sent_++);
    require(sent_ - released_ <= max_window);
  }

 private:
  bool on_progress(Sequence expected) {
    return sender_.on_progress(expected, [&](void*) { require(released_++ < sent_); });
  }

  void on_frame(const DatagramHeader& header, ByteView bytes) {
    if (!on_progress(header.expected)) return;
    if (receiver_.on_packet({nullptr, header.sequence, header.number, false}, bytes)) {
      require(header.sequence.value == delivered_++);
    }
    while (receiver_.has_ready()) {
      require(load<DatagramHeader>(receiver_.take_ready().data()).sequence.value == delivered_++);
    }
    require(receiver_.acknowledge().expected.value == delivered_);
  }

  ReliableSender sender_;
  ReliableReceiver receiver_;
  std::uint32_t sent_ = 0;
  std::uint32_t released_ = 0;
  std::uint32_t delivered_ = 0;
};

/// Raw bytes, or bytes after a header that is near enough to be taken seriously.
std::vector<std::byte> next_datagram(FuzzedDataProvider& input) {
  const auto small = [&] { return input.ConsumeIntegral<std::uint8_t>(); };
  if (input.ConsumeBool()) return input.ConsumeBytes<std::byte>(2 * small());
  const DatagramHeader header{.kind = static_cast<DatagramKind>(small() % 11),
                              .flags = small(),
                              .sequence = {small()},
                              .cookie = own_cookie,
                              .expected = {small()},
                              .number = {small()}};
  std::vector<std::byte> bytes = input.ConsumeBytes<std::byte>(8 * (small() % 48));
  bytes.insert(bytes.begin(), sizeof header, {});
  store(bytes.data(), header);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Flow flow;
  while (input.remaining_bytes() != 0) {
    flow.send();
    flow.on_datagram(next_datagram(input));
  }
  return 0;
}
