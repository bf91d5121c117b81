// A ring carries frames intact whatever their bytes. Once a peer scribbles on it, both ends must
// still stay inside the ring and the pool.
#include <fuzzer/FuzzedDataProvider.h>

#include <deque>
#include <memory>

#include "core/lane/shm_ring.hpp"
#include "tests/fuzz/require.hpp"

namespace {

using namespace weft;
using namespace weft::lane::shm;
using fuzz::require;

/// The reader only forms addresses in it.
const Segment& senders_segment() {
  static const auto segment = std::make_unique<Segment>();
  return *segment;
}

class Channel {
 public:
  void write(FuzzedDataProvider& input) {
    auto frame = input.ConsumeBytes<std::byte>(
        input.ConsumeIntegralInRange<std::size_t>(0, writer_.max_in_place()));
    frame.push_back({});
    frame.resize(std::min(frame.size(), writer_.max_in_place()));
    std::byte* room = writer_.reserve(cells_for(frame.size()));
    if (room == nullptr) return;
    require(fuzz::lies_within({room, frame.size()}, ring()));
    copy_bytes(room, frame.data(), frame.size());
    writer_.commit({static_cast<std::uint16_t>(frame.size()), Cell::in_place},
                   cells_for(frame.size()));
    expected_.push_back(std::move(frame));
  }

  void read() {
    for (int turn = 0; turn < 32 && reader_.ready(); ++turn) {
      ByteView frame;
      const bool valid = reader_.read(frame);
      require(valid || scribbled_);
      require(fuzz::lies_within(frame, ring()) ||
              fuzz::lies_within(frame, std::as_bytes(std::span(senders_segment().pool))));
      if (scribbled_ || frame.empty()) continue;
      require(!expected_.empty() && std::ranges::equal(frame, expected_.front()));
      expected_.pop_front();
    }
    require(scribbled_ || reader_.ready() || expected_.empty());
    reader_.release();
  }

  void scribble(FuzzedDataProvider& input) {
    scribbled_ = true;
    Cell& next = cells_[reader_.position() % cells_.size()];
    next.extent = {input.ConsumeIntegral<std::uint16_t>(), input.ConsumeIntegral<std::uint16_t>()};
    next.stamp = stamp_of(reader_.position());
    if (input.ConsumeBool()) control_.consumed = input.ConsumeIntegral<std::uint32_t>();
  }

 private:
  ByteView ring() const { return std::as_bytes(std::span(cells_)); }

  RingControl control_{};
  std::vector<Cell> cells_ = std::vector<Cell>(small_ring_cells);
  RingWriter writer_{cells_, control_};
  RingReader reader_{cells_, control_, senders_segment()};
  std::deque<std::vector<std::byte>> expected_;
  bool scribbled_ = false;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Channel channel;
  while (input.remaining_bytes() != 0) {
    const auto choice = input.ConsumeIntegral<std::uint8_t>();
    if (choice < 160) {
      channel.write(input);
    } else if (choice < 250) {
      channel.read();
    } else {
      channel.scribble(input);
    }
  }
  return 0;
}
