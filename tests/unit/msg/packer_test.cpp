#include "tests/unit/msg/cluster.hpp"

namespace weft::test {
namespace {

/// Stands for every second byte of a buffer, and checks what it is promised.
class EverySecondByte final : public Packer {
 public:
  explicit EverySecondByte(std::size_t size) : memory(2 * size) {}
  explicit EverySecondByte(const Bytes& bytes) : memory(2 * bytes.size()) {
    for (std::size_t i = 0; i < bytes.size(); ++i) memory[2 * i] = bytes[i];
  }

  std::size_t size() const noexcept override { return memory.size() / 2; }
  void pack(std::size_t offset, std::span<std::byte> piece) noexcept override {
    note(offset, piece.size());
    for (std::byte& byte : piece) byte = std::byte{memory.at(2 * offset++)};
  }
  void unpack(std::size_t offset, std::span<const std::byte> piece) noexcept override {
    note(offset, piece.size());
    for (const std::byte byte : piece) memory.at(2 * offset++) = static_cast<std::uint8_t>(byte);
  }

  Bytes memory;
  std::size_t largest_piece = 0;

 private:
  void note(std::size_t offset, std::size_t size) {
    EXPECT_EQ(offset, std::exchange(next_, next_ + size));
    largest_piece = std::max(largest_piece, size);
  }

  std::size_t next_ = 0;
};

class Packing : public OnEachLane {
 protected:
  static constexpr Flags flags = Flags::report | Flags::tagged;

  void send(EverySecondByte& source, Flags more = Flags::none) {
    ASSERT_EQ(cluster_[0].send({.peer = 1, .context = &source, .flags = flags | more}, source),
              Status::ok);
  }
  void receive(EverySecondByte& sink) {
    ASSERT_EQ(cluster_[1].receive({.context = &sink, .flags = flags}, sink), Status::ok);
  }

  Cluster cluster_{2, settings()};
};
INSTANTIATE_TEST_SUITE_P(Lanes, Packing, each_lane(), lane_name);

TEST_P(Packing, AMessageGoesAPieceAtATimeWhicheverSideComesFirst) {
  for (const std::size_t size : {0, 1, 300, 10'000, 100'001}) {
    for (const bool is_expected : {true, false}) {
      EverySecondByte source(pattern(size, size));
      EverySecondByte sink(size);
      if (is_expected) receive(sink);
      send(source);
      if (!is_expected) {
        cluster_.expect_delivery(0, 1, 1, 9);
        receive(sink);
      }
      EXPECT_EQ(cluster_.wait(1, &sink).length, size);
      EXPECT_EQ(cluster_.wait(0, &source).status, Status::ok);
      EXPECT_TRUE(sink.memory == source.memory);
      EXPECT_LE(std::max(source.largest_piece, sink.largest_piece), 16 * 1024U);
    }
  }
}

TEST_P(Packing, TheOtherSideMayHavePlainMemoryAndLessOfIt) {
  for (const std::size_t size : {10, 10'000, 100'001}) {
    const Bytes sent = pattern(size, 1);
    EverySecondByte sink(size - 3);
    receive(sink);
    cluster_.send(0, 1, sent, 0);
    EXPECT_EQ(cluster_.wait(1, &sink).overflow, 3U);
    EXPECT_EQ(cluster_.wait(0, &sent).status, Status::ok);
    EXPECT_TRUE(sink.memory == EverySecondByte(pattern(size - 3, 1)).memory);

    EverySecondByte source(sent);
    Bytes received(size - 3);
    cluster_.receive(1, 0, received, 0);
    send(source);
    EXPECT_EQ(cluster_.wait(1, &received).status, Status::truncated);
    EXPECT_EQ(cluster_.wait(0, &source).status, Status::ok);
    EXPECT_TRUE(received == pattern(size - 3, 1));
  }
}

TEST_P(Packing, SegmentsBesideAPackerAreRefused) {
  EverySecondByte packer(4);
  const iovec part{packer.memory.data(), 1};
  EXPECT_EQ(cluster_[0].send({1, {&part, 1}}, packer), Status::invalid_argument);
  EXPECT_EQ(cluster_[0].receive({1, {&part, 1}}, packer), Status::invalid_argument);
  EXPECT_EQ(cluster_[0].receive({.flags = Flags::multi_receive}, packer), Status::invalid_argument);
}

class SynchronousSend : public Packing {
 protected:
  /// Any early answer would arrive before the second of these messages.
  void expect_no_completion() {
    cluster_.expect_delivery(0, 1, 1, 9);
    cluster_.expect_delivery(1, 0, 1, 9);
    EXPECT_TRUE(cluster_.rank(0).completions.empty());
  }
};
INSTANTIATE_TEST_SUITE_P(Lanes, SynchronousSend, each_lane(), lane_name);

TEST_P(SynchronousSend, CompletesWhenItIsReceivedAndNotWhenItIsClaimed) {
  for (const std::size_t size : {0, 8, 3000, 10'000, 100'001}) {
    for (const Flags ending : {Flags::claim, Flags::claim | Flags::discard}) {
      const Bytes sent = pattern(size, size);
      Bytes received(size);
      cluster_.send(0, 1, sent, 1, Flags::synchronous);
      expect_no_completion();
      cluster_.receive(1, 0, received, 1, 0, Flags::peek | Flags::claim);
      ASSERT_EQ(cluster_.wait(1, &received).status, Status::ok);
      expect_no_completion();
      cluster_.receive(1, 0, received, 1, 0, ending);
      EXPECT_EQ(cluster_.wait(1, &received).status, Status::ok);
      EXPECT_EQ(cluster_.wait(0, &sent).status, Status::ok);
      EXPECT_TRUE(has(ending, Flags::discard) || received == sent);
    }
  }
}

TEST_P(SynchronousSend, CompletesIfItsReceiveWasWaiting) {
  for (const std::size_t size : {0, 8, 10'000}) {
    EverySecondByte source(pattern(size, size));
    EverySecondByte sink(size);
    receive(sink);
    send(source, Flags::synchronous);
    EXPECT_EQ(cluster_.wait(0, &source).status, Status::ok);
    EXPECT_EQ(cluster_.wait(1, &sink).status, Status::ok);
    EXPECT_TRUE(sink.memory == source.memory);
  }
}

}  // namespace
}  // namespace weft::test
