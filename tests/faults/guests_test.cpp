// One copy runs in each of two guests with Soft-RoCE; see in_guests.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "tests/faults/talker.hpp"

namespace weft::faults {
namespace {

std::string required_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error("this test runs under tests/roce/run");
  return value;
}

/// Talks to the other guest, peer 0, on two endpoints: one has only ud and one only rc.
class Guests : public testing::Test {
 protected:
  void SetUp() override {
    for (const Lane lane : {Lane::ud, Lane::rc}) {
      Talker& me = talkers.at(lane == Lane::ud ? 0 : 1);
      me.settings.lanes = {false, lane == Lane::ud, lane == Lane::rc, false};
      ASSERT_TRUE(me.open());
      me.addresses().insert(swap(me.endpoint().address())).value();
      me.warm_up(0);
    }
  }

  /// Also a barrier, which needs no network.
  Address swap(Address address) {
    static int swaps = 0;
    const std::string stem = fmt::format("{}/swap-{}-", required_variable("ROCE_SHARED"), ++swaps);
    auto* bytes = reinterpret_cast<char*>(address.bytes.data());
    std::ofstream(stem + (is_first ? "1" : "2")).write(bytes, sizeof address);
    await([&] {
      return std::ifstream(stem + (is_first ? "2" : "1")).read(bytes, sizeof address).good();
    });
    return address;
  }

  void first_guest_runs(const char* command) {
    swap({});
    if (is_first) {
      EXPECT_EQ(std::system(command), 0);
    }
    swap({});
  }

  /// The fault starts with messages under way on both lanes, and holds up those sent during it.
  void stream_through(const char* begin, const char* end) {
    talkers[0].stream(0, 14, [&] {
      talkers[1].stream(0, 14, [&] {
        first_guest_runs(begin);
        std::array<Request*, 2> probes{};
        for (const int i : {0, 1}) {
          probes.at(i) = &talkers.at(i).send(0, 8, 0, Flags::tagged | Flags::confirm);
        }
        for (const int i : {0, 1}) {
          talkers.at(i).poll_for(1500ms);
          EXPECT_FALSE(probes.at(i)->outcome.has_value());
        }
        first_guest_runs(end);
        for (const int i : {0, 1}) talkers.at(i).succeed(*probes.at(i));
      });
    });
    swap({});
  }

  const bool is_first = required_variable("ROCE_GUEST") == "1";
  std::array<Talker, 2> talkers;
};

TEST_F(Guests, ALinkThatIsDownForThreeSecondsDeliversOnceAndInOrder) {
  stream_through("guest link down", "guest link up");
}

TEST_F(Guests, ThreeSecondsOfTotalLossDeliverOnceAndInOrder) {
  stream_through("guest loss 1 1", "guest loss 0 1");
}

}  // namespace
}  // namespace weft::faults
