#include "tests/softhca/rig.hpp"

#include <cstring>

namespace rig {
namespace {

TEST(Datagram, AReceiveStartsWithRoomForTheGrh) {
  Datagrams link;
  link.a.fill(0, 4096, 1);
  ASSERT_EQ(link.b.receive(link.to, 0, grh_size + 4096), 0);
  EXPECT_EQ(link.run(link.work(4096)), IBV_WC_SUCCESS);
  const ibv_wc received = link.b.next();
  EXPECT_EQ(received.byte_len, grh_size + 4096);
  EXPECT_EQ(received.wc_flags, 0U);
  EXPECT_EQ(received.src_qp, link.from->qp_num);
  EXPECT_EQ(received.slid, link.a.address().dlid);
  EXPECT_TRUE(link.b.holds(grh_size, 4096, 1));
}

TEST(Datagram, MoreThanOneMtuStopsTheSendQueueUntilItIsRestarted) {
  Datagrams link;
  EXPECT_EQ(link.run(link.work(4097)), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(state_of(link.from), IBV_QPS_SQE);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_WR_FLUSH_ERR);
  ibv_qp_attr ready{.qp_state = IBV_QPS_RTS};
  ASSERT_EQ(ibv_modify_qp(link.from, &ready, IBV_QP_STATE), 0);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
}

TEST(Datagram, NoReceiveOrAWrongQkeyDropsThePacketWhileTheSendSucceeds) {
  Datagrams link;
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  Work work = link.work(2);
  work.remote_qkey = qkey + 1;
  EXPECT_EQ(link.run(work), IBV_WC_SUCCESS);
  EXPECT_TRUE(link.b.idle());
  work.remote_qkey = 1U << 31;  // Stands for the sender's own.
  EXPECT_EQ(link.run(work), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().byte_len, grh_size + 2);
}

TEST(Datagram, ATooShortReceiveBreaksTheReceiver) {
  Datagrams link;
  ASSERT_EQ(link.b.receive(link.to, 0, grh_size + 7), 0);
  EXPECT_EQ(link.run(link.work(8)), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(state_of(link.to), IBV_QPS_ERR);
}

void expect_reply_by_header(int gid_index) {
  Datagrams link(gid_index);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  ASSERT_EQ(link.run(link.work(8)), IBV_WC_SUCCESS);
  ibv_wc received = link.b.next();
  EXPECT_EQ(received.wc_flags, IBV_WC_GRH);
  ibv_ah_attr back{};
  ASSERT_EQ(ibv_init_ah_from_wc(link.b.context, 1, &received,
                                reinterpret_cast<ibv_grh*>(link.b.buffer.data()), &back),
            0);
  EXPECT_EQ(back.grh.sgid_index, gid_index);
  ASSERT_EQ(link.a.receive(link.from, 0, 100), 0);
  ASSERT_EQ(post(link.to, {.ah = link.b.make_ah(back), .remote_number = received.src_qp}), 0);
  EXPECT_EQ(link.a.next().byte_len, grh_size);
}

TEST(Datagram, AGrhLeadsBackToTheSender) { expect_reply_by_header(0); }

TEST(Datagram, OnRoceEveryKindOfGidLeadsBackToTheSender) {
  if (!on_fabric("--link roce")) return;
  for (const int gid_index : {0, 1, 2, 3}) expect_reply_by_header(gid_index);
}

TEST(Datagram, RoceHasNoLidAndNeedsAGrhAndAHostThatExists) {
  if (!on_fabric("--link roce")) return;
  Datagrams link(3);
  EXPECT_EQ(link.b.address().dlid, 0);
  EXPECT_EQ(link.a.make_ah(link.b.address()), nullptr);
  ibv_ah_attr absent = link.b.address(3);
  absent.grh.dgid.raw[15] = 200;
  EXPECT_EQ(link.a.make_ah(absent), nullptr);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  ASSERT_EQ(link.run(link.work(8)), IBV_WC_SUCCESS);
  link.b.next();
  const std::uint8_t addresses[] = {198, 18, 0, 1, 198, 18, 1, 1};
  EXPECT_EQ(link.b.buffer[20], 0x45);
  EXPECT_EQ(std::memcmp(&link.b.buffer[32], addresses, sizeof addresses), 0);
  EXPECT_EQ(link.run(link.work(1025)), IBV_WC_LOC_LEN_ERR);
}

TEST(Datagram, ARouterNeedsRoceV2OverIpv4AndAHopLimitAboveOne) {
  if (!on_fabric("--link roce --routed")) return;
  Datagrams link(3);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  ibv_ah_attr one_hop = link.b.address(3);
  one_hop.grh.hop_limit = 1;
  for (const ibv_ah_attr& address : {one_hop, link.b.address(1), link.b.address(2)}) {
    Work work = link.work(1);
    work.ah = link.a.make_ah(address);
    EXPECT_EQ(link.run(work), IBV_WC_SUCCESS);
  }
  EXPECT_EQ(link.run(link.work(2)), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().byte_len, grh_size + 2);
}

TEST(Datagram, GidTablesHaveHolesThatDifferBetweenNodes) {
  if (!on_fabric("--link roce --gid-holes")) return;
  Node a(0);
  Node b(1);
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid_ex(a.context, 1, 3, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_ex(b.context, 1, 5, &entry, 0), ENODATA);
  ASSERT_EQ(ibv_query_gid_ex(a.context, 1, 5, &entry, 0), 0);
  EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  ibv_ah_attr address = b.address(7);
  EXPECT_EQ(a.make_ah(address), nullptr);
  address.grh.sgid_index = 5;
  EXPECT_NE(a.make_ah(address), nullptr);
}

TEST(Datagram, TwoLimitedMembersOfAPartitionCannotTalk) {
  if (!on_fabric("--no-default-pkey")) return;
  Datagrams link;
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
  EXPECT_TRUE(link.b.idle());
  const int here = ibv_get_pkey_index(link.a.context, 1, htobe16(0x8001));
  const int there = ibv_get_pkey_index(link.b.context, 1, htobe16(0x8001));
  EXPECT_NE(here, there);
  link.from = link.a.make_ready_ud(here);
  link.to = link.b.make_ready_ud(there);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().pkey_index, there);
}

TEST(Datagram, PortsOfDifferentSubnetsCannotTalk) {
  if (!on_fabric("--hca a:nodes=0 --hca a:nodes=1,subnet=1")) return;
  Datagrams link;
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
  EXPECT_TRUE(link.b.idle());
  EXPECT_EQ(fabric_counter(".undeliverable"), 1U);
}

}  // namespace
}  // namespace rig
