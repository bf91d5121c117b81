// One copy runs in each of two guests with Soft-RoCE; see in_guests.
#include <fmt/core.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "core/base/descriptor.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

std::string required_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error("this test runs under tests/roce/run");
  return value;
}

/// Starting a program for this could take longer than the outage, on a busy host.
void set_link(bool up) {
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{};
  std::string_view("eth0").copy(request.ifr_name, IFNAMSIZ);
  ASSERT_EQ(::ioctl(socket.get(), SIOCGIFFLAGS, &request), 0);
  request.ifr_flags = up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP;
  ASSERT_EQ(::ioctl(socket.get(), SIOCSIFFLAGS, &request), 0);
}

/// Talks to the other guest, peer 0, on two endpoints: one has only ud and one only rc.
class Guests : public testing::Test {
 protected:
  void SetUp() override {
    for (const Lane lane : {Lane::ud, Lane::rc}) {
      Talker& me = lane == Lane::ud ? ud : rc;
      me.settings.lanes = {false, lane == Lane::ud, lane == Lane::rc, false};
      ASSERT_TRUE(me.open());
      me.addresses().insert(swap(me.endpoint().address())).value();
      me.warm_up(0);
    }
    rc.poll_for(500ms);  // Until the last packets are acknowledged.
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

  const bool is_first = required_variable("ROCE_GUEST") == "1";
  Talker ud;
  Talker rc;
};

TEST_F(Guests, ALinkThatIsDownForThreeSecondsDeliversOnceAndInOrder) {
  // Soft-RoCE breaks a connection that sends on a disabled interface, so that side only receives.
  ud.stream(0, 28, [&] {
    swap({});
    if (is_first) set_link(false);
    swap({});
    Request& probe = ud.send(0, 8, 0, Flags::tagged | Flags::confirm);
    Request* on_rc = is_first ? nullptr : &rc.send(0, 8, 0, Flags::tagged | Flags::confirm);
    if (is_first) {
      ud.poll_for(3s);
      EXPECT_FALSE(probe.outcome.has_value());
      set_link(true);
    } else {
      rc.succeed(*on_rc);
    }
    ud.succeed(probe);
  });
  rc.stream(0, 14);
  swap({});
}

TEST_F(Guests, AConnectionThatSendsOnADisabledInterfaceBreaksAndIsReplayed) {
  rc.stream(0, 28, [&] {
    swap({});
    if (!is_first) return;
    set_link(false);
    Request& probe = rc.send(0, 8, 0, Flags::tagged | Flags::confirm);
    rc.poll_until([&] { return rc.endpoint().rails().broken_connections != 0; });
    set_link(true);
    rc.succeed(probe);
  });
  swap({});
}

}  // namespace
}  // namespace weft::faults
