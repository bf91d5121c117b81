#include "core/peer/replay.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "core/peer/lane_switch.hpp"

namespace weft::peer {
namespace {

using FrameBytes = std::vector<std::byte>;

/// Every fifth is too long for the log, and for a datagram.
FrameBytes numbered_frame(std::uint32_t number) {
  FrameBytes bytes(number % 5 == 4 ? 700 + number % 300 : 8 + number * 37 % 213);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(number + 3 * i);
  store(bytes.data(), number);
  return bytes;
}

/// A sender and a receiver. Their connections come and go, and lose what they hold when they
/// break. The ud lane keeps its order, but takes any time; counts are lost and overtaken.
class Stream {
 public:
  enum class Side { sender, receiver };

  explicit Stream(std::uint64_t seed) : random_(seed) {
    for (lane::Buffer& buffer : buffers_) {
      buffer = {.data = memory_.emplace_back(1000).data(), .free_list = &free_};
      buffer.release();
    }
  }

  void step(bool may_send) {
    const auto choice = random_() % 16;
    if (choice < 4 && may_send) send();
    if (choice == 4 || choice == 5) receive_on_connection();
    if (choice == 6 || choice == 7) receive_datagram();
    if (choice == 8) receive_answer();
    if (choice == 9) counts_.push_back(handled_);
    if (choice == 10) receive_count();
    if (choice == 11 || choice == 12) replay_piece();
    if (choice == 13) switch_lanes();
    if (choice == 14 && random_() % 4 == 0) follow_the_other_side();
    if (choice == 15 && outbound_ && random_() % 24 == 0) outbound_->on_close_wanted();
  }

  void break_connection(Side side) {
    if (side == Side::receiver) return void(accepted_ = 0);
    if (!outbound_) return;
    outbound_.reset();
    if (!replay_.log().empty() && replay_.on_connection_lost(serial_)) {
      datagrams_.push_back({Kind::resume_request, serial_});
    }
  }

  bool is_settled() { return delivered_ == sent_ && !replay_.holds() && replay_.log().empty(); }
  bool has_all_buffers() const { return free_.size() == buffers_.size(); }
  std::uint32_t replayed = 0;

 private:
  enum class Kind { frame, piece, finish, resume_request, resume, drained };
  struct Item {
    Kind kind;
    std::uint32_t serial = 0;
    FrameBytes bytes = {};
    lane::FrameNumber count = {};
  };

  void send() {
    const auto way = outbound_ ? outbound_->outbound() : LaneSwitch::Outbound::datagrams;
    if (replay_.holds() || way == LaneSwitch::Outbound::held || free_.empty()) return;
    FrameBytes frame = numbered_frame(sent_);
    if (way == LaneSwitch::Outbound::datagrams) {
      if (!datagrams_.empty()) return;
      ++sent_;
      return datagrams_.push_back({Kind::frame, 0, std::move(frame)});
    }
    ++sent_;
    lane::ReplayLog& log = replay_.log();
    if (!log.has_room()) log.add_chunk();
    if (frame.size() <= lane::ReplayLog::max_record) {
      std::ranges::copy(frame, log.next_record());
      log.append(frame.size());
    } else {
      lane::Buffer& buffer = *free_.back();
      free_.pop_back();
      buffer.size = frame.size();
      std::ranges::copy(frame, buffer.data);
      log.append(buffer);
    }
    wire_.push_back({Kind::frame, serial_, std::move(frame)});
  }

  void deliver(const FrameBytes& frame) { ASSERT_EQ(frame, numbered_frame(delivered_++)); }

  void receive_on_connection() {
    if (wire_.empty()) return;
    const Item item = std::move(wire_.front());
    wire_.pop_front();
    if (item.serial != accepted_) return;
    if (item.kind == Kind::finish) return answers_.push_back({Kind::drained, item.serial});
    ++handled_;
    deliver(item.bytes);
  }

  void receive_datagram() {
    if (datagrams_.empty()) return;
    const Item item = std::move(datagrams_.front());
    datagrams_.pop_front();
    if (item.kind == Kind::resume_request) {
      if (item.serial == accepted_) accepted_ = 0;
      return answers_.push_back({Kind::resume, item.serial, {}, handled_});
    }
    pieces_.insert(pieces_.end(), item.bytes.begin(), item.bytes.end());
    if (item.kind == Kind::frame) deliver(std::exchange(pieces_, {}));
  }

  void receive_answer() {
    if (answers_.empty()) return;
    const Item item = answers_.front();
    answers_.pop_front();
    if (item.kind == Kind::resume) {
      const auto frames = replay_.on_final_count(item.serial, item.count);
      ASSERT_TRUE(frames.has_value());
      replayed += frames.value_or(0);
    } else if (outbound_ && item.serial == serial_) {
      replay_.log().on_all_handled();
      outbound_->on_drained();
    }
  }

  void receive_count() {
    if (counts_.empty()) return;
    const auto chosen = counts_.begin() + static_cast<std::ptrdiff_t>(random_() % counts_.size());
    if (random_() % 3 != 0) {
      ASSERT_TRUE(replay_.on_count(*chosen));
    }
    counts_.erase(chosen);
  }

  void replay_piece() {
    if (!replay_.holds() || replay_.is_asking()) return;
    FrameBytes room(400);
    const Replay::Piece piece = replay_.next_piece(room);
    room.resize(piece.size);
    datagrams_.push_back({piece.is_last ? Kind::frame : Kind::piece, 0, std::move(room)});
  }

  void switch_lanes() {
    if (!outbound_ && accepted_ == 0) {
      accepted_ = ++serial_;
      outbound_.emplace(LaneSwitch::Directions::outbound).on_established();
    }
    if (!outbound_) return;
    const auto action = outbound_->next({datagrams_.empty() && !replay_.holds(), true});
    if (action == LaneSwitch::Action::disconnect) break_connection(Side::sender);
    if (action != LaneSwitch::Action::send_finish) return;
    wire_.push_back({Kind::finish, serial_});
    outbound_->on_finish_sent();
  }

  /// The CM's disconnect request arrives.
  void follow_the_other_side() {
    if (!outbound_) accepted_ = 0;
    if (accepted_ == 0) break_connection(Side::sender);
  }

  std::mt19937_64 random_;
  std::array<lane::Buffer, 6> buffers_;
  std::deque<FrameBytes> memory_;
  std::vector<lane::Buffer*> free_;
  Replay replay_;
  std::optional<LaneSwitch> outbound_;
  std::uint32_t serial_ = 0;
  std::uint32_t sent_ = 0;
  std::deque<Item> wire_;
  std::deque<Item> datagrams_;
  std::deque<Item> answers_;
  std::vector<lane::FrameNumber> counts_;
  std::uint32_t accepted_ = 0;  // The receiver's connection, if any.
  lane::FrameNumber handled_;
  FrameBytes pieces_;
  std::uint32_t delivered_ = 0;
};

void expect_to_settle(Stream& stream) {
  for (int step = 0; step < 100'000 && !stream.is_settled(); ++step) stream.step(false);
  EXPECT_TRUE(stream.is_settled());
  EXPECT_TRUE(stream.has_all_buffers());
}

TEST(Replay, DeliversOnceAndInOrderAfterABreakAtEveryStepAndASecondDuringRecovery) {
  constexpr int steps = 300;
  const int seed = testing::UnitTest::GetInstance()->random_seed();
  std::uint32_t replayed = 0;
  for (int first = 0; first < steps && !HasFailure(); ++first) {
    for (int variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed << ", step " << first
                                      << ", variant " << variant);
      Stream stream(seed + variant);
      const int second = first + 1 + (first * 7 + variant * 11) % 60;
      for (int step = 0; step < steps + 100; ++step) {
        if (step == first) stream.break_connection(Stream::Side{variant % 2});
        if (step == second) stream.break_connection(Stream::Side{variant / 2 % 2});
        stream.step(true);
      }
      expect_to_settle(stream);
      replayed += stream.replayed;
    }
  }
  EXPECT_GT(replayed, 500U);
}

TEST(Replay, OutlastsBreaksThatComeAtRandom) {
  const int seed = testing::UnitTest::GetInstance()->random_seed();
  SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
  std::mt19937 random(seed);
  Stream stream(seed);
  for (int step = 0; step < 200'000 && !HasFailure(); ++step) {
    if (random() % 300 == 0) stream.break_connection(Stream::Side{step % 2});
    stream.step(true);
  }
  expect_to_settle(stream);
  EXPECT_GT(stream.replayed, 500U);
}

TEST(Replay, SpansChunksAndTheWrapOfItsNumbersAndRefusesImpossibleCounts) {
  constexpr std::uint32_t frames = 1000;
  const lane::FrameNumber first{~0U - 500};
  Replay replay;
  lane::ReplayLog& log = replay.log();
  log.restart_at(first);
  for (std::uint32_t number = 0; number < frames; ++number) {
    if (!log.has_room()) log.add_chunk();
    store(log.next_record(), number);
    log.append(4 + number % 200);
  }
  EXPECT_FALSE(replay.on_count(first + (frames + 1)));
  EXPECT_TRUE(replay.on_count(first + 400));
  ASSERT_TRUE(replay.on_connection_lost(7));
  EXPECT_FALSE(replay.on_final_count(8, first + 600));
  EXPECT_FALSE(replay.on_final_count(7, first + 399));
  EXPECT_FALSE(replay.on_final_count(7, first + (frames + 1)));
  ASSERT_EQ(replay.on_final_count(7, first + 600), 400U);
  for (std::uint32_t number = 600; number < frames; ++number) {
    FrameBytes room(400);
    ASSERT_EQ(replay.next_piece(room).size, 4 + number % 200);
    ASSERT_EQ(load<std::uint32_t>(room.data()), number);
  }
  EXPECT_FALSE(replay.holds());
}

}  // namespace
}  // namespace weft::peer
