#include "core/peer/lane_switch.hpp"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <optional>
#include <random>

namespace weft::peer {
namespace {

/// Two switches joined by lanes that each keep their own order, but take any time. That is all the
/// lanes promise under loss. The CM's messages overtake and lag behind both.
class TwoSwitches {
 public:
  TwoSwitches(bool one_way, std::uint64_t seed) : random_(seed) {
    using enum LaneSwitch::Directions;
    sides_[0].traffic.emplace(one_way ? outbound : both);
    sides_[1].traffic.emplace(one_way ? inbound : both);
  }

  void step(bool may_close) {
    const std::size_t index = random_() % 2;
    Side& side = sides_.at(index);
    Side& other = sides_.at(1 - index);
    switch (random_() % 8) {
      case 0:
        send(side);
        break;
      case 1:
        receive(side, other, other.datagrams);
        break;
      case 2:
        receive(side, other, other.connection);
        break;
      case 3:
        side.acknowledged = side.datagrams.empty();
        break;
      case 4:
        act(side);
        break;
      case 5:
        // The side that accepted has a working QP before the other is established.
        if (side.traffic && random_() % 4 == 0) side.traffic->on_established();
        break;
      case 6:
        if (side.traffic && may_close && random_() % 20 == 0) side.traffic->on_close_wanted();
        break;
      default:
        on_disconnect(side, other);
    }
  }

  bool closed() const { return !sides_[0].traffic && !sides_[1].traffic; }
  int sent_on_connection = 0;

 private:
  enum Word : int { finish = -1, drained = -2, leave = -3 };
  struct Side {
    std::optional<LaneSwitch> traffic;
    std::deque<int> datagrams;  // Sent by this side.
    std::deque<int> connection;
    bool acknowledged = true;
    bool disconnects = false;
    int sent = 0;
    int received = 0;
  };

  static void send_datagram(Side& side, int content) {
    side.datagrams.push_back(content);
    side.acknowledged = false;
  }

  void send(Side& side) {
    const auto outbound = side.traffic ? side.traffic->outbound() : LaneSwitch::Outbound::datagrams;
    if (outbound == LaneSwitch::Outbound::datagrams && side.datagrams.size() < 5) {
      send_datagram(side, side.sent++);
    } else if (outbound == LaneSwitch::Outbound::connection && side.connection.size() < 5) {
      side.connection.push_back(side.sent++);
      ++sent_on_connection;
    }
  }

  static void receive(Side& side, const Side& other, std::deque<int>& lane) {
    if (lane.empty()) return;
    const int content = lane.front();
    lane.pop_front();
    EXPECT_TRUE(side.traffic || &lane == &other.datagrams) << "a frame reached no queue pair";
    if (content >= 0) {
      EXPECT_EQ(content, side.received++);
    } else if (side.traffic && content == finish) {
      side.traffic->on_established();
      side.traffic->on_finish_received();
    } else if (side.traffic && content == drained) {
      side.traffic->on_drained();
    } else if (side.traffic) {
      side.traffic->on_close_wanted();
    }
  }

  void act(Side& side) {
    if (!side.traffic) return;
    switch (side.traffic->next({side.acknowledged, random_() % 2 == 0})) {
      case LaneSwitch::Action::none:
        break;
      case LaneSwitch::Action::send_finish:
        side.connection.push_back(finish);
        side.traffic->on_finish_sent();
        break;
      case LaneSwitch::Action::send_leave:
        send_datagram(side, leave);
        break;
      case LaneSwitch::Action::send_drained:
        send_datagram(side, drained);
        break;
      case LaneSwitch::Action::disconnect:
        side.disconnects = true;
        break;
    }
  }

  static void on_disconnect(Side& side, const Side& other) {
    if (!side.traffic || !(other.disconnects || (side.disconnects && !other.traffic))) return;
    EXPECT_NE(side.traffic->outbound(), LaneSwitch::Outbound::connection);
    EXPECT_TRUE(side.connection.empty());
    side.traffic.reset();
  }

  std::mt19937_64 random_;
  std::array<Side, 2> sides_;
};

TEST(LaneSwitch, KeepsOrderThroughPromotionAndClosingWhateverTheTiming) {
  const int first_seed = testing::UnitTest::GetInstance()->random_seed();
  int sent_on_connections = 0;
  for (int seed = first_seed; seed < first_seed + 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
    TwoSwitches switches(seed % 2 == 0, seed);
    for (int step = 0; step < 100'000 && !switches.closed(); ++step) switches.step(true);
    ASSERT_TRUE(switches.closed());
    for (int step = 0; step < 100; ++step) switches.step(false);
    sent_on_connections += switches.sent_on_connection;
  }
  EXPECT_GT(sent_on_connections, 1000);
}

}  // namespace
}  // namespace weft::peer
