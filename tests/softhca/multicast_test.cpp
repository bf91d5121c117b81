#include "tests/softhca/rig.hpp"

#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <cstring>

namespace rig {
namespace {

sockaddr_storage ip_address(const std::string& text) {
  sockaddr_storage address{};
  if (inet_pton(AF_INET, text.c_str(), &reinterpret_cast<sockaddr_in&>(address).sin_addr) == 1) {
    address.ss_family = AF_INET;
  } else {
    inet_pton(AF_INET6, text.c_str(), &reinterpret_cast<sockaddr_in6&>(address).sin6_addr);
    address.ss_family = AF_INET6;
  }
  return address;
}

sockaddr_storage gid_address(const ibv_gid& gid) {
  sockaddr_storage address{AF_IB};
  std::memcpy(&reinterpret_cast<sockaddr_ib&>(address).sib_addr, &gid, sizeof gid);
  return address;
}

/// A node with a UD QP that it attaches itself, and an id to join with.
struct Member : Node {
  explicit Member(int node, rdma_port_space space = RDMA_PS_UDP) : Node(node), number(node) {
    EXPECT_EQ(rdma_create_id(events, &id, nullptr, space), 0);
  }
  ~Member() {
    if (attached) ibv_detach_mcast(queue_pair, &group.ah_attr.grh.dgid, group.ah_attr.dlid);
    rdma_destroy_id(id);
    rdma_destroy_event_channel(events);
  }

  int bind(sockaddr_storage address) const {
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 ? 0 : errno;
  }
  int bind() const { return bind(ip_address("198.18." + std::to_string(number) + ".1")); }

  /// Returns the error of the call or of its event.
  int join(sockaddr_storage address = ip_address("239.1.2.3"),
           std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER) {
    if (id->verbs == nullptr) bind();
    rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                   flags, reinterpret_cast<sockaddr*>(&address)};
    rdma_cm_event* event = nullptr;
    if (rdma_join_multicast_ex(id, &wanted, nullptr) != 0 ||
        rdma_get_cm_event(events, &event) != 0) {
      return errno;
    }
    const int error = -event->status;
    group = event->param.ud;
    EXPECT_EQ(event->event,
              error == 0 ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR);
    rdma_ack_cm_event(event);
    if (error == 0) attach();
    return error;
  }

  void attach() {
    queue_pair = make_ready_ud(0, group.qkey);
    attached = ibv_attach_mcast(queue_pair, &group.ah_attr.grh.dgid, group.ah_attr.dlid) == 0;
    EXPECT_TRUE(attached);
    for (int count = 0; count < 8; ++count) EXPECT_EQ(receive(queue_pair, 0, 100), 0);
  }

  void send(const std::function<void(rdma_ud_param&)>& spoil = {}) {
    rdma_ud_param to = group;
    if (spoil) spoil(to);
    EXPECT_EQ(post(queue_pair, {.flags = 0,
                                .ah = make_ah(to.ah_attr),
                                .remote_number = to.qp_num,
                                .remote_qkey = to.qkey}),
              0);
  }

  int arrivals() const {
    ibv_wc completions[8];
    return ibv_poll_cq(cq, 8, completions);
  }

  std::string gid_text() const {
    char text[INET6_ADDRSTRLEN];
    return inet_ntop(AF_INET6, &group.ah_attr.grh.dgid, text, sizeof text);
  }

  int number;
  rdma_event_channel* events = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  rdma_ud_param group{};
  ibv_qp* queue_pair = nullptr;
  bool attached = false;
};

TEST(Multicast, MembersAndTheSenderReceiveButAttachingAloneIsNotEnough) {
  Member a(0);
  Member b(1);
  Member outsider(2);
  ASSERT_EQ(a.join(), 0);
  ASSERT_EQ(b.join(), 0);
  EXPECT_EQ(a.gid_text(), "ff12:4001:ffff::f01:203");
  EXPECT_EQ(a.group.qkey, RDMA_UDP_QKEY);
  outsider.group = a.group;
  outsider.attach();
  a.send();
  outsider.send();
  EXPECT_EQ(a.arrivals(), 1);
  EXPECT_EQ(b.arrivals(), 1);
  EXPECT_EQ(outsider.arrivals(), 0);
  EXPECT_EQ(b.destroy(b.queue_pair), EBUSY);
  sockaddr_storage address = ip_address("239.1.2.3");
  ASSERT_EQ(rdma_leave_multicast(b.id, reinterpret_cast<sockaddr*>(&address)), 0);
  a.send();
  EXPECT_EQ(b.arrivals(), 0);
}

TEST(Multicast, ASendNeedsAGrhTheMulticastNumberAndTheGroupsQkeyAndLid) {
  Member member(0);
  ASSERT_EQ(member.join(), 0);
  member.send([](rdma_ud_param& to) { to.ah_attr.is_global = 0; });
  member.send([&](rdma_ud_param& to) { to.qp_num = member.queue_pair->qp_num; });
  member.send([](rdma_ud_param& to) { ++to.qkey; });
  member.send([](rdma_ud_param& to) { to.ah_attr.dlid ^= 1; });
  member.send();
  EXPECT_EQ(member.arrivals(), 1);
}

TEST(Multicast, ASendOnlyMemberReceivesNothing) {
  Member a(0);
  Member b(1);
  ASSERT_EQ(a.join(ip_address("239.1.2.3"), RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER), 0);
  ASSERT_EQ(b.join(), 0);
  a.send();
  EXPECT_EQ(a.arrivals(), 0);
  EXPECT_EQ(b.arrivals(), 1);
}

TEST(Multicast, TheIpoibSpaceJoinsIpoibsGroupsWithTheirQkey) {
  Member ipv4(0, RDMA_PS_IPOIB);
  Member ipv6(1, RDMA_PS_IPOIB);
  ASSERT_EQ(ipv4.join(), 0);
  ASSERT_EQ(ipv6.join(ip_address("ff02::1:2")), 0);
  EXPECT_EQ(ipv4.gid_text(), "ff12:401b:ffff::f01:203");
  EXPECT_EQ(ipv6.gid_text(), "ff12:601b:ffff::1:2");
  EXPECT_EQ(ipv4.group.qkey, 0xB1BU);
}

TEST(Multicast, RoceJoinsIpv4GroupsOnlyAndHasNoIpoibSpace) {
  if (!on_fabric("--link roce")) return;
  EXPECT_EQ(Member(0, RDMA_PS_IPOIB).bind(), EINVAL);
  Member member(0);
  EXPECT_EQ(member.join(ip_address("0.0.0.0")), EINVAL);
  EXPECT_EQ(member.join(ip_address("ff0e::1")), EINVAL);
  ASSERT_EQ(member.join(), 0);
  EXPECT_EQ(member.gid_text(), "::ffff:239.1.2.3");
  member.send();
  EXPECT_EQ(member.arrivals(), 1);
}

TEST(Multicast, APortWithoutAnIpAddressCannotJoin) {
  if (!on_fabric("--no-ip")) return;
  Member member(0);
  EXPECT_EQ(member.bind(), EADDRNOTAVAIL);
  ASSERT_EQ(member.bind(gid_address(member.address(0).grh.dgid)), 0);
  EXPECT_EQ(member.join(gid_address({{0xFF, 0x12, 1, 2, 3}})), EADDRNOTAVAIL);
}

TEST(Multicast, JoinsFailAndPacketsDropAsTold) {
  if (!on_fabric("--fail-join 1 --drop-multicast 2,3")) return;
  Member a(0);
  Member b(1);
  ASSERT_EQ(a.join(), 0);
  EXPECT_EQ(b.join(), ETIMEDOUT);
  for (const int expected : {1, 0, 0, 1}) {
    a.send();
    EXPECT_EQ(a.arrivals(), expected);
  }
  soft_control("--multicast-loss 1");
  a.send();
  EXPECT_EQ(a.arrivals(), 0);
  EXPECT_EQ(fabric_counter(".sends.multicast"), 5U);
  EXPECT_EQ(fabric_counter(".dropped"), 3U);
}

}  // namespace
}  // namespace rig
