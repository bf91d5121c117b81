// Binding, joining, and what a subnet manager does to members.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <infiniband/ib.h>
#include <netpacket/packet.h>
#include <rdma/rdma_cma.h>

#include <cstring>

#include "tests/softhca/conformance/examiner.hpp"

namespace rig::conformance {
namespace {

template <typename Address>
sockaddr_storage stored(const Address& address) {
  sockaddr_storage storage{};
  std::memcpy(&storage, &address, sizeof address);
  return storage;
}

sockaddr_storage ipv4(const char* text) {
  return stored(sockaddr_in{AF_INET, 0, {inet_addr(text)}});
}

sockaddr_storage by_gid(const ibv_gid& gid) {
  sockaddr_ib address{.sib_family = AF_IB,
                      .sib_pkey = 0xFFFF,
                      .sib_sid = htobe64(RDMA_IB_IP_PS_UDP),
                      .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};
  std::memcpy(&address.sib_addr, &gid, sizeof gid);
  return stored(address);
}

/// No two tests share a group, since a subnet manager ends one only a little after its last leave.
sockaddr_storage fresh_group() {
  static std::uint32_t count = 0;
  return stored(sockaddr_in{AF_INET, 0, {htonl(0xEF050000 + ++count)}});
}

sockaddr_storage fresh_mgid() {
  static std::uint8_t count = 0;
  return by_gid({{0xFF, 0x12, 0x43, 0x54, 0xFF, 0xFF, 0, 0, 0, 0, 0, 0, 0, 0, 0, ++count}});
}

/// A port with an id.
struct Joiner : Port {
  explicit Joiner(subnet::Place place, rdma_port_space space = RDMA_PS_UDP) : Port(place) {
    EXPECT_EQ(rdma_create_id(events, &id, nullptr, space), 0);
  }
  ~Joiner() {
    rdma_destroy_id(id);
    rdma_destroy_event_channel(events);
  }

  /// The address of the port's interface in this family.
  sockaddr_storage interface_address(int family) const {
    if (!is_infiniband()) {
      sockaddr_in own{AF_INET};
      std::memcpy(&own.sin_addr, own_address().grh.dgid.raw + 12, sizeof own.sin_addr);
      return stored(own);
    }
    const ibv_gid gid = address(0).grh.dgid;
    ifaddrs* first = nullptr;
    EXPECT_EQ(getifaddrs(&first), 0);
    std::string name;
    sockaddr_storage found{};
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* own = entry->ifa_addr;
      if (own == nullptr) continue;
      const auto* link = reinterpret_cast<const char*>(own) + offsetof(sockaddr_ll, sll_addr);
      if (own->sa_family == AF_PACKET && name.empty() && std::memcmp(link + 4, &gid, 16) == 0) {
        name = entry->ifa_name;
      } else if (own->sa_family == family && name == entry->ifa_name) {
        std::memcpy(&found, own, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      }
    }
    freeifaddrs(first);
    return found;
  }

  int bind(sockaddr_storage address) const {
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 ? 0 : errno;
  }
  int bind() const { return bind(interface_address(AF_INET)); }

  /// The error of the next event, which must be about a group.
  int next_outcome() {
    rdma_cm_event* event = nullptr;
    if (!becomes_readable(events->fd) || rdma_get_cm_event(events, &event) != 0) return ETIME;
    const int error = -event->status;
    EXPECT_EQ(event->event,
              error == 0 ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR);
    group = event->param.ud;
    rdma_ack_cm_event(event);
    return error;
  }

  /// The error of the call, or that of its event negated.
  int join(sockaddr_storage address) {
    if (rdma_join_multicast(id, reinterpret_cast<sockaddr*>(&address), this) != 0) return errno;
    const int error = next_outcome();
    if (error != 0) leave(address);
    return -error;
  }
  void leave(sockaddr_storage address) const {
    EXPECT_EQ(rdma_leave_multicast(id, reinterpret_cast<sockaddr*>(&address)), 0);
  }

  std::string gid_text() const {
    char text[INET6_ADDRSTRLEN];
    return inet_ntop(AF_INET6, &group.ah_attr.grh.dgid, text, sizeof text);
  }

  rdma_event_channel* events = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  rdma_ud_param group{};
};

TEST(Joins, NeedAnIdThatIsBoundToAnAddressOfThisHost) {
  Joiner joiner(subnet::first);
  EXPECT_EQ(joiner.join(fresh_group()), EINVAL);
  EXPECT_EQ(joiner.bind(ipv4("192.0.2.222")), EADDRNOTAVAIL);
  ASSERT_EQ(joiner.bind(), 0);
  EXPECT_EQ(joiner.bind(), EINVAL);
  sockaddr_storage never_joined = fresh_group();
  EXPECT_EQ(rdma_leave_multicast(joiner.id, reinterpret_cast<sockaddr*>(&never_joined)), -1);
  EXPECT_EQ(errno, EADDRNOTAVAIL);
}

TEST(Joins, InTheUdpSpaceMapTheAddressAndGiveItsQkeyAndNoTrafficClass) {
  Joiner joiner(subnet::first);
  ASSERT_EQ(joiner.bind(), 0);
  ASSERT_EQ(joiner.join(ipv4("239.129.2.3")), 0);
  EXPECT_EQ(joiner.gid_text(),
            joiner.is_infiniband() ? "ff12:4001:ffff::f81:203" : "::ffff:239.129.2.3");
  EXPECT_EQ(joiner.group.qkey, RDMA_UDP_QKEY);
  EXPECT_EQ(joiner.group.qp_num, 0xFFFFFFU);
  EXPECT_EQ(joiner.group.private_data, &joiner);
  EXPECT_EQ(joiner.group.ah_attr.grh.traffic_class, 0);
}

TEST(Joins, OnRoceHaveNoIpoibSpaceAndNoZeroGroup) {
  Joiner joiner(subnet::first);
  if (joiner.is_infiniband()) GTEST_SKIP() << "it is about RoCE";
  EXPECT_EQ(Joiner(subnet::first, RDMA_PS_IPOIB).bind(), EINVAL);
  ASSERT_EQ(joiner.bind(), 0);
  EXPECT_EQ(joiner.join(ipv4("0.0.0.0")), EINVAL);
}

class InfinibandJoins : public testing::Test {
 protected:
  void SetUp() override {
    if (!Port(subnet::first).is_infiniband()) GTEST_SKIP() << "it is about InfiniBand";
  }
  void TearDown() override {
    if (IsSkipped()) return;
    for (const subnet::Place place :
         {subnet::first, subnet::link_local_only, subnet::second, subnet::slower}) {
      Joiner joiner(place);
      ASSERT_EQ(joiner.bind(joiner.interface_address(AF_INET6)), 0);
      EXPECT_TRUE(eventually([&] { return joiner.join(fresh_group()) == 0; }));
    }
  }

  /// Checks that `disturb` ends a membership with an event, after which a new join succeeds.
  static void expect_loss(ibv_event_type type, const std::function<void()>& disturb) {
    Joiner joiner(subnet::second, RDMA_PS_IPOIB);
    const sockaddr_storage group = fresh_mgid();
    ASSERT_EQ(joiner.bind(), 0);
    ASSERT_EQ(joiner.join(group), 0);
    disturb();
    EXPECT_TRUE(joiner.raises(type));
    EXPECT_EQ(joiner.next_outcome(), ENETRESET);
    EXPECT_EQ(joiner.group.private_data, &joiner);
    joiner.leave(group);
    EXPECT_TRUE(eventually([&] { return joiner.join(group) == 0; }));
  }
};

TEST_F(InfinibandJoins, FailFromAnIdThatIsBoundByGid) {
  Joiner joiner(subnet::first);
  ASSERT_EQ(joiner.bind(by_gid(joiner.address(0).grh.dgid)), 0);
  EXPECT_EQ(joiner.join(fresh_mgid()), EADDRNOTAVAIL);
}

TEST_F(InfinibandJoins, TakeAnyMgidFromALinkLocalAddressWithItsScope) {
  Joiner joiner(subnet::link_local_only);
  EXPECT_EQ(joiner.interface_address(AF_INET).ss_family, AF_UNSPEC);
  const sockaddr_storage own = joiner.interface_address(AF_INET6);
  sockaddr_storage unscoped = own;
  reinterpret_cast<sockaddr_in6&>(unscoped).sin6_scope_id = 0;
  EXPECT_EQ(joiner.bind(unscoped), EINVAL);
  ASSERT_EQ(joiner.bind(own), 0);
  EXPECT_EQ(joiner.join(fresh_mgid()), 0);
  EXPECT_EQ(joiner.join(fresh_group()), 0);
}

TEST_F(InfinibandJoins, InTheUdpSpaceRefuseAPortBelowTheFoundersRate) {
  Joiner fast(subnet::first);
  Joiner slow(subnet::slower);
  ASSERT_EQ(fast.bind() + slow.bind(), 0);
  const sockaddr_storage founded_by_fast = fresh_group();
  ASSERT_EQ(fast.join(founded_by_fast), 0);
  EXPECT_EQ(fast.group.ah_attr.static_rate, IBV_RATE_40_GBPS);
  EXPECT_EQ(slow.join(founded_by_fast), -EINVAL);
  const sockaddr_storage founded_by_slow = fresh_group();
  ASSERT_EQ(slow.join(founded_by_slow), 0);
  EXPECT_EQ(fast.join(founded_by_slow), 0);
  EXPECT_EQ(fast.group.ah_attr.static_rate, IBV_RATE_10_GBPS);
}

TEST_F(InfinibandJoins, InTheIpoibSpaceTakeTheBroadcastGroupsRateAndQkey) {
  Joiner fast(subnet::first, RDMA_PS_IPOIB);
  Joiner slow(subnet::slower, RDMA_PS_IPOIB);
  ASSERT_EQ(fast.bind() + slow.bind(), 0);
  ASSERT_EQ(fast.join(ipv4("239.129.2.4")), 0);
  EXPECT_EQ(fast.gid_text(), "ff12:401b:ffff::f81:204");
  EXPECT_EQ(fast.group.qkey, 0xB1BU);
  EXPECT_EQ(fast.group.ah_attr.static_rate, IBV_RATE_10_GBPS);
  ASSERT_EQ(slow.join(ipv4("239.129.2.4")), 0);
  EXPECT_EQ(slow.group.ah_attr.dlid, fast.group.ah_attr.dlid);
}

TEST_F(InfinibandJoins, AreRefusedWithAnotherQkeyThanTheGroups) {
  Joiner founder(subnet::first, RDMA_PS_IPOIB);
  Joiner other(subnet::second);
  const sockaddr_storage group = fresh_mgid();
  ASSERT_EQ(founder.bind() + other.bind(), 0);
  ASSERT_EQ(founder.join(group), 0);
  EXPECT_EQ(other.join(group), -EINVAL);
}

TEST_F(InfinibandJoins, EndWhenASubnetManagerStarts) {
  expect_loss(IBV_EVENT_CLIENT_REREGISTER, subnet::restart_manager);
}

TEST_F(InfinibandJoins, EndWhenTheCableIsPulled) {
  expect_loss(IBV_EVENT_PORT_ERR, [] {
    subnet::pull_cable(subnet::second);
    subnet::plug_cable(subnet::second);
  });
}

TEST_F(InfinibandJoins, EndWhenTheLidChanges) {
  const std::uint16_t before = Port(subnet::second).attributes().lid;
  expect_loss(IBV_EVENT_LID_CHANGE, [] { subnet::change_lid(subnet::second); });
  EXPECT_NE(Port(subnet::second).attributes().lid, before);
}

}  // namespace
}  // namespace rig::conformance
