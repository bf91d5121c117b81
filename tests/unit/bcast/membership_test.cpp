// Joins that work and last, on the subnet that tests/ib/run describes.
#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <functional>

#include "core/base/log.hpp"
#include "core/cm/multicast.hpp"
#include "core/verbs/datagram_port.hpp"
#include "tests/subnet.hpp"
#include "tests/unit/cm/expectations.hpp"
#include "tests/waiting.hpp"
#include "weft/cm.hpp"
#include "weft/datagram.hpp"
#include "weft/endpoint.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;
namespace subnet = test::subnet;
using test::eventually;
using weft::testing::fails;
using weft::testing::value_of;

std::string device_at(subnet::Place place) {
  std::vector<std::string> names = verbs::Device::names();
  std::ranges::sort(names);
  return names.at(place);
}

Settings settings_at(subnet::Place place) {
  Settings settings;
  settings.device = device_at(place);
  return settings;
}

bool is_infiniband() {
  return verbs::list_ports().at(0).link_layer == verbs::LinkLayer::infiniband;
}

/// For a condition that sends or joins each time.
bool succeeds_in_time(const std::function<bool()>& attempt) { return eventually(attempt, 5ms); }

std::uint64_t lost_memberships() {
  for (const FallBack& counted : fall_backs()) {
    if (counted.key == "multicast_rejoin") return counted.count;
  }
  return 0;
}

/// Returns once so many memberships have been lost.
void disturb(const std::function<void()>& action, std::uint64_t losses) {
  const std::uint64_t expected = lost_memberships() + losses;
  action();
  EXPECT_TRUE(eventually([&] { return lost_memberships() >= expected; }));
}

struct GroupMember {
  GroupMember(subnet::Place place, const char* address)
      : settings(settings_at(place)),
        endpoint(value_of(DatagramEndpoint::open({.settings = &settings}))),
        group(value_of(endpoint.join({::inet_addr(address)}))) {}

  /// Whether a datagram sent from now on wakes `other`, which makes no call meanwhile.
  bool reaches(GroupMember& other) {
    static std::uint64_t mark = 0;
    ++mark;
    return succeeds_in_time([&] {
      Datagram arrival;
      while (!other.endpoint.prepare_wait()) other.endpoint.poll({&arrival, 1});
      const bool woke = succeeds_in_time([&] {
        endpoint.send(group, {.data = mark});
        return test::becomes_readable(other.endpoint.wait_descriptor(), 0);
      });
      return woke && other.endpoint.poll({&arrival, 1}) == 1 && arrival.data == mark;
    });
  }

  Settings settings;
  DatagramEndpoint endpoint;
  MulticastGroup group;
};

class Memberships : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!is_infiniband()) GTEST_SKIP() << "it is about InfiniBand";
    await_ipoib();
  }

  /// It takes a while to come back after a disturbance.
  static void await_ipoib() {
    for (const subnet::Place place :
         {subnet::first, subnet::link_local_only, subnet::second, subnet::slower}) {
      ASSERT_TRUE(succeeds_in_time([&] {
        const auto port = verbs::Port::open(device_at(place), 1);
        return port && cm::Membership::join(*port, 1000 + place, 10s);
      }));
    }
  }
};

TEST_F(Memberships, BeginInAnyOrderOfRatesAndWithOnlyALinkLocalAddress) {
  GroupMember fast_first(subnet::first, "239.192.1.1");
  GroupMember slow_second(subnet::slower, "239.192.1.1");
  EXPECT_TRUE(fast_first.reaches(slow_second));
  GroupMember slow_first(subnet::slower, "239.192.1.2");
  GroupMember fast_second(subnet::link_local_only, "239.192.1.2");
  EXPECT_TRUE(slow_first.reaches(fast_second));
}

TEST_F(Memberships, LeaveAnEndpointAbleToReachOneThatHasNotJoined) {
  GroupMember member(subnet::first, "239.192.1.3");
  const Settings settings = settings_at(subnet::second);
  DatagramEndpoint outsider = value_of(DatagramEndpoint::open({.settings = &settings}));
  ASSERT_EQ(member.endpoint.send(outsider.address(), {.data = 5}), Status::ok);
  Datagram arrival;
  EXPECT_TRUE(eventually([&] { return outsider.poll({&arrival, 1}) == 1; }));
}

TEST_F(Memberships, AreRefusedWithTheRemedyOnAPortThatIpoibCannotUse) {
  const Settings settings = settings_at(subnet::too_small);
  EXPECT_TRUE(fails(
      value_of(DatagramEndpoint::open({.settings = &settings})).join({::inet_addr("239.192.1.4")}),
      Status::unreachable, "IPoIB interface ib4, which has not joined its broadcast group"));
}

TEST_F(Memberships, ComeBackAfterANewSubnetManager) {
  GroupMember old_member(subnet::second, "239.192.1.5");
  disturb(subnet::restart_manager, 1);
  // Old members could still meet through the switch's old tables, but a newcomer cannot.
  await_ipoib();
  GroupMember newcomer(subnet::first, "239.192.1.5");
  EXPECT_TRUE(newcomer.reaches(old_member));
  EXPECT_TRUE(old_member.reaches(newcomer));
}

TEST_F(Memberships, ComeBackAfterAPulledCable) {
  GroupMember one(subnet::first, "239.192.1.7");
  GroupMember other(subnet::second, "239.192.1.7");
  disturb([] { subnet::pull_cable(subnet::second); }, 1);
  subnet::plug_cable(subnet::second);
  EXPECT_TRUE(one.reaches(other));
  EXPECT_TRUE(other.reaches(one));
}

/// An id of the connection manager, on a port that is named and not found by its address.
struct IdMember {
  IdMember(subnet::Place place, cm::PortSpace space, const char* address)
      : channel(value_of(cm::Channel::open({.device = device_at(place)}))),
        id(value_of(channel.create_id({space}))) {
    const cm::Address group = value_of(cm::Address::parse(address));
    value_of(id.resolve(group));
    value_of(channel.expect(cm::EventKind::address_resolved));
    value_of(id.create_qp());
    value_of(id.join(group));
  }
  Result<cm::Event> joined() { return channel.expect(cm::EventKind::multicast_joined); }

  cm::Channel channel;
  cm::Id id;
};

TEST_F(Memberships, OfIdsBeginInAnyOrderInTheIpoibSpaceWhichAnErrorInTheUdpSpaceNames) {
  IdMember ipoib_founder(subnet::link_local_only, cm::PortSpace::ipoib, "239.7.0.1");
  value_of(ipoib_founder.joined());
  value_of(IdMember(subnet::slower, cm::PortSpace::ipoib, "239.7.0.1").joined());
  IdMember udp_founder(subnet::link_local_only, cm::PortSpace::udp, "239.7.0.1");
  value_of(udp_founder.joined());
  EXPECT_TRUE(fails(IdMember(subnet::slower, cm::PortSpace::udp, "239.7.0.1").joined(),
                    Status::unreachable, "the IPoIB space admits them"));
}

TEST_F(Memberships, OfIdsComeBackWithAnotherEventAndReceiveAgain) {
  IdMember member(subnet::second, cm::PortSpace::udp, "239.7.0.2");
  IdMember sender(subnet::first, cm::PortSpace::udp, "239.7.0.2");
  value_of(member.joined());
  value_of(sender.joined());
  disturb(subnet::restart_manager, 2);
  value_of(member.joined());
  const cm::Event rejoined = value_of(sender.joined());

  const verbs::Port port = value_of(verbs::Port::open(device_at(subnet::first), 1));
  const auto path = value_of(verbs::AddressHandle::create(*port.device, rejoined.path));
  const auto queue = value_of(verbs::DatagramPort::open(port, {.qkey = rejoined.qkey}));
  std::array<std::byte, verbs::grh_size> buffer{};
  const auto region = value_of(verbs::MemoryRegion::create(
      *value_of(verbs::Device::open(device_at(subnet::second))), buffer.data(), buffer.size()));
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(buffer.data()), buffer.size(),
                  region.local_key()};
  ibv_recv_wr request{.sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_recv(member.id.qp(), &request, &refused), 0);
  ibv_wc arrival{};
  EXPECT_TRUE(succeeds_in_time([&] {
    queue->send({path.get(), rejoined.qp_number, rejoined.qkey}, {});
    return ibv_poll_cq(member.id.receive_completions(), 1, &arrival) == 1;
  }));
  EXPECT_EQ(arrival.status, IBV_WC_SUCCESS);
}

TEST_F(Memberships, OutlastAChangedLidAsDoEndpointsThatAreInContact) {
  GroupMember one(subnet::first, "239.192.1.6");
  GroupMember other(subnet::second, "239.192.1.6");
  AddressTable addresses;
  other.settings.lanes.shm = one.settings.lanes.shm = false;
  Endpoint moved = value_of(Endpoint::open({.addresses = &addresses, .settings = &other.settings}));
  Endpoint fixed = value_of(Endpoint::open({.addresses = &addresses, .settings = &one.settings}));
  const PeerId peer = value_of(addresses.insert(moved.address()));
  const auto reaches_moved = [&] {
    Completion completion;
    return fixed.send({.peer = peer, .flags = Flags::report | Flags::confirm}) == Status::ok &&
           eventually([&] {
             return fixed.poll({&completion, 1}) == 1;
           }) &&
           completion.status == Status::ok;
  };
  ASSERT_TRUE(reaches_moved());

  disturb([] { subnet::change_lid(subnet::second); }, 1);
  EXPECT_TRUE(one.reaches(other));
  EXPECT_TRUE(reaches_moved()) << fixed.failure(peer);
}

TEST(RoceMemberships, SendInThePortsTrafficClassAtItsFullRate) {
  if (is_infiniband()) GTEST_SKIP() << "it is about RoCE";
  const verbs::Port port = value_of(verbs::Port::open(device_at(subnet::first), 1));
  ASSERT_NE(port.traffic_class, 0) << "set FI_WEFT_TRAFFIC_CLASS";
  const auto membership = value_of(cm::Membership::join(port, 1, 10s));
  IdMember id(subnet::first, cm::PortSpace::udp, "239.7.0.3");
  for (const ibv_ah_attr& path : {membership->group().path, value_of(id.joined()).path}) {
    EXPECT_EQ(path.grh.traffic_class, port.traffic_class);
    EXPECT_EQ(path.static_rate, IBV_RATE_MAX);
  }
}

}  // namespace
}  // namespace weft
