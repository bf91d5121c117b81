#include "core/peer/route.hpp"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <optional>
#include <random>

namespace weft::peer {
namespace {

/// Two routes joined by lanes that each keep their own order, but take any time. That is all the
/// lanes promise under loss. The CM's messages overtake and lag behind both.
class TwoRoutes {
 public:
  TwoRoutes(bool one_way, std::uint64_t seed) : random_(seed) {
    using enum Route::Directions;
    sides_[0].route.emplace(one_way ? outbound : both);
    sides_[1].route.emplace(one_way ? inbound : both);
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
        if (side.route && random_() % 4 == 0) side.route->on_established();
        break;
      case 6:
        if (side.route && may_close && random_() % 20 == 0) side.route->on_close_wanted();
        break;
      default:
        on_disconnect(side, other);
    }
  }

  bool closed() const { return !sides_[0].route && !sides_[1].route; }
  int sent_on_connection = 0;

 private:
  enum Word : int { finish = -1, drained = -2, leave = -3 };
  struct Side {
    std::optional<Route> route;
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
    const auto outbound = side.route ? side.route->outbound() : Route::Outbound::datagrams;
    if (outbound == Route::Outbound::datagrams && side.datagrams.size() < 5) {
      send_datagram(side, side.sent++);
    } else if (outbound == Route::Outbound::connection && side.connection.size() < 5) {
      side.connection.push_back(side.sent++);
      ++sent_on_connection;
    }
  }

  static void receive(Side& side, const Side& other, std::deque<int>& lane) {
    if (lane.empty()) return;
    const int content = lane.front();
    lane.pop_front();
    EXPECT_TRUE(side.route || &lane == &other.datagrams) << "a frame reached no queue pair";
    if (content >= 0) {
      EXPECT_EQ(content, side.received++);
    } else if (side.route && content == finish) {
      side.route->on_established();
      side.route->on_finish_received();
    } else if (side.route && content == drained) {
      side.route->on_drained();
    } else if (side.route) {
      side.route->on_close_wanted();
    }
  }

  void act(Side& side) {
    if (!side.route) return;
    switch (side.route->next({side.acknowledged, random_() % 2 == 0})) {
      case Route::Action::none:
        break;
      case Route::Action::send_finish:
        side.connection.push_back(finish);
        side.route->on_finish_sent();
        break;
      case Route::Action::send_leave:
        send_datagram(side, leave);
        break;
      case Route::Action::send_drained:
        send_datagram(side, drained);
        break;
      case Route::Action::disconnect:
        side.disconnects = true;
        break;
    }
  }

  static void on_disconnect(Side& side, const Side& other) {
    if (!side.route || !(other.disconnects || (side.disconnects && !other.route))) return;
    EXPECT_TRUE(side.route->may_end());
    EXPECT_TRUE(side.connection.empty());
    side.route.reset();
  }

  std::mt19937_64 random_;
  std::array<Side, 2> sides_;
};

TEST(Route, KeepsOrderThroughPromotionAndClosingWhateverTheTiming) {
  const int first_seed = testing::UnitTest::GetInstance()->random_seed();
  int sent_on_connections = 0;
  for (int seed = first_seed; seed < first_seed + 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
    TwoRoutes routes(seed % 2 == 0, seed);
    for (int step = 0; step < 100'000 && !routes.closed(); ++step) routes.step(true);
    ASSERT_TRUE(routes.closed());
    for (int step = 0; step < 100; ++step) routes.step(false);
    sent_on_connections += routes.sent_on_connection;
  }
  EXPECT_GT(sent_on_connections, 1000);
}

}  // namespace
}  // namespace weft::peer
