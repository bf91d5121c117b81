// Queue pairs, memory and lifetimes.
#include "tests/softhca/conformance/examiner.hpp"

namespace rig::conformance {
namespace {

class Verbs : public testing::Test {
 protected:
  ibv_qp_attr towards(const Port& port, std::uint32_t number) const {
    ibv_qp_attr attributes = attributes_towards(port.own_address(), number);
    attributes.timeout = 18;  // An emulated kernel is slow.
    return attributes;
  }
  void connect_both(ibv_srq* shared = nullptr, std::uint8_t rnr_retry = 7) {
    from = a.make_qp(IBV_QPT_RC);
    to = b.make_qp(IBV_QPT_RC, {.srq = shared});
    ibv_qp_attr attributes = towards(b, to->qp_num);
    attributes.rnr_retry = rnr_retry;
    bring_up(from, attributes);
    bring_up(to, towards(a, from->qp_num));
  }
  ibv_wc_status run(const Work& work) {
    EXPECT_EQ(post(from, work), 0);
    return a.next().status;
  }
  Work datagram(std::size_t length) {
    if (from == nullptr) {
      path = a.make_ah(b.own_address());
      from = a.make_ready_ud();
      to = b.make_ready_ud();
    }
    return {.entries = {a.entry(0, length)}, .ah = path, .remote_number = to->qp_num};
  }

  Port a{subnet::first};
  Port b{subnet::second};
  ibv_qp* from = nullptr;
  ibv_qp* to = nullptr;
  ibv_ah* path = nullptr;
};

TEST_F(Verbs, ATransitionNeedsEachOfItsAttributes) {
  for (const ibv_qp_type type : {IBV_QPT_UD, IBV_QPT_RC}) {
    ibv_qp* queue_pair = a.make_qp(type);
    ibv_qp_attr attributes = towards(b, queue_pair->qp_num);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      attributes.qp_state = state;
      const int required = required_mask(type, state);
      for (int bit = 1; bit <= required; bit <<= 1) {
        if ((required & bit) == 0) continue;
        EXPECT_EQ(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | (required & ~bit)), EINVAL)
            << "type " << type << ", state " << state << ", bit " << bit;
      }
      ASSERT_EQ(move_to(queue_pair, state, attributes), 0);
    }
  }
}

TEST_F(Verbs, ATransitionSkipsNoStateAndTakesNoForeignAttribute) {
  ibv_qp* queue_pair = a.make_qp(IBV_QPT_RC);
  ibv_qp_attr attributes = towards(b, queue_pair->qp_num);
  EXPECT_EQ(move_to(queue_pair, IBV_QPS_RTR, attributes), EINVAL);
  attributes.qp_state = IBV_QPS_INIT;
  const int mask = IBV_QP_STATE | required_mask(IBV_QPT_RC, IBV_QPS_INIT) | IBV_QP_QKEY;
  EXPECT_EQ(ibv_modify_qp(queue_pair, &attributes, mask), EINVAL);
}

TEST_F(Verbs, AnObjectInUseCannotBeDestroyed) {
  ibv_srq* shared = a.make_srq(4);
  a.make_qp(IBV_QPT_RC, {.srq = shared});
  EXPECT_EQ(a.destroy(shared), EBUSY);
  EXPECT_EQ(a.destroy(a.cq), EBUSY);
  EXPECT_EQ(a.destroy(a.pd), EBUSY);
  EXPECT_EQ(a.destroy(a.channel), EBUSY);
}

TEST_F(Verbs, RemoteWritesNeedLocalWrites) {
  EXPECT_EQ(a.make_mr(a.buffer.data(), 64, IBV_ACCESS_REMOTE_WRITE), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(Verbs, OnlyRoceNeedsARouteHeader) {
  ibv_ah_attr plain = b.own_address();
  plain.is_global = 0;
  EXPECT_EQ(a.make_ah(plain) != nullptr, a.is_infiniband());
}

TEST_F(Verbs, ADatagramLandsAfterRoomForARouteHeader) {
  Work work = datagram(100);
  work.opcode = IBV_WR_SEND_WITH_IMM;
  work.immediate = 7;
  a.fill(0, 100, 1);
  ASSERT_EQ(b.receive(to, 0, grh_size + 100), 0);
  ASSERT_EQ(run(work), IBV_WC_SUCCESS);
  const ibv_wc arrival = b.next();
  EXPECT_EQ(arrival.byte_len, grh_size + 100);
  EXPECT_EQ(arrival.src_qp, from->qp_num);
  EXPECT_EQ(arrival.imm_data, 7U);
  EXPECT_EQ((arrival.wc_flags & IBV_WC_GRH) == 0, a.is_infiniband());
  EXPECT_TRUE(b.holds(grh_size, 100, 1));
}

TEST_F(Verbs, ADatagramWithTheWrongQkeyIsSentAndDropped) {
  Work wrong = datagram(10);
  ++wrong.remote_qkey;
  ASSERT_EQ(b.receive(to, 0, 200), 0);
  EXPECT_EQ(run(wrong), IBV_WC_SUCCESS);
  EXPECT_EQ(run(datagram(20)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().byte_len, grh_size + 20);
}

TEST_F(Verbs, ADatagramAboveTheReceiversMtuIsDropped) {
  if (!a.is_infiniband()) GTEST_SKIP() << "it needs ports of different MTUs";
  Port small(subnet::slower);
  Work work = datagram(2049);
  ibv_qp* receiver = small.make_ready_ud();
  work.ah = a.make_ah(small.own_address());
  work.remote_number = receiver->qp_num;
  ASSERT_EQ(small.receive(receiver, 0, 8192), 0);
  EXPECT_EQ(run(work), IBV_WC_SUCCESS);
  work.entries = {a.entry(0, 2048)};
  EXPECT_EQ(run(work), IBV_WC_SUCCESS);
  EXPECT_EQ(small.next().byte_len, grh_size + 2048);
}

TEST_F(Verbs, TheErrorStateFlushesPostedReceives) {
  ibv_qp* queue_pair = a.make_ready_ud();
  ASSERT_EQ(a.receive(queue_pair, 64, 100), 0);
  ASSERT_EQ(move_to(queue_pair, IBV_QPS_ERR, {}), 0);
  const ibv_wc flushed = a.next();
  EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(flushed.wr_id, 64U);
}

TEST_F(Verbs, AConnectionSendsReadsAndWrites) {
  connect_both();
  a.fill(0, 5000, 1);
  b.fill(10'000, 5000, 2);
  ASSERT_EQ(b.receive(to, 0, 5000), 0);
  ASSERT_EQ(run({.entries = {a.entry(0, 5000)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.next().byte_len, 5000U);
  EXPECT_TRUE(b.holds(0, 5000, 1));
  ibv_sge remote = b.entry(10'000, 5000);
  remote.lkey = b.mr->rkey;
  ASSERT_EQ(run({.opcode = IBV_WR_RDMA_READ, .entries = {a.entry(8000, 5000)}, .remote = remote}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(a.holds(8000, 5000, 2));
  ASSERT_EQ(run({.opcode = IBV_WR_RDMA_WRITE, .entries = {a.entry(0, 5000)}, .remote = remote}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(b.holds(10'000, 5000, 1));
}

TEST_F(Verbs, AReadPastARegionFailsEvenUnsignalledAndBreaksTheConnection) {
  connect_both();
  ibv_sge remote = b.entry(Node::buffer_size - 4, 8);
  remote.lkey = b.mr->rkey;
  EXPECT_EQ(
      run({.opcode = IBV_WR_RDMA_READ, .entries = {a.entry(0, 8)}, .flags = 0, .remote = remote}),
      IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(eventually([&] { return state_of(from) == IBV_QPS_ERR; }));
}

TEST_F(Verbs, ASendWaitsForItsReceive) {
  connect_both();
  ASSERT_EQ(post(from, {.entries = {a.entry(0, 8)}}), 0);
  ASSERT_EQ(b.receive(to, 0, 8), 0);
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
}

TEST_F(Verbs, ASendWithoutAReceiveFailsWhenItsRetriesEnd) {
  connect_both(nullptr, 1);
  EXPECT_EQ(run({.entries = {a.entry(0, 8)}}), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Verbs, ASharedQueueReportsItsLimit) {
  ibv_srq* shared = b.make_srq(4);
  connect_both(shared);
  for (int count = 0; count < 2; ++count) ASSERT_EQ(b.receive(shared, 0, 8), 0);
  ibv_srq_attr limit{.srq_limit = 2};
  ASSERT_EQ(ibv_modify_srq(shared, &limit, IBV_SRQ_LIMIT), 0);
  ASSERT_EQ(run({.entries = {a.entry(0, 8)}}), IBV_WC_SUCCESS);
  EXPECT_TRUE(b.raises(IBV_EVENT_SRQ_LIMIT_REACHED));
}

TEST_F(Verbs, AnAttachmentIsOfAUdQueuePairAGroupAndItsLid) {
  const ibv_gid group{{0xFF, 0x12, 0x57, 0x45, 0xFF, 0xFF, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  const ibv_gid no_group = a.address(0).grh.dgid;
  constexpr std::uint16_t lid = 0xC123;
  ibv_qp* queue_pair = a.make_ready_ud();
  EXPECT_EQ(ibv_attach_mcast(a.make_qp(IBV_QPT_RC), &group, lid), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(queue_pair, &no_group, lid), EINVAL);
  if (a.is_infiniband()) {
    EXPECT_EQ(ibv_attach_mcast(queue_pair, &group, 1), EINVAL);
  }
  ASSERT_EQ(ibv_attach_mcast(queue_pair, &group, lid), 0);
  EXPECT_EQ(a.destroy(queue_pair), EBUSY);
  EXPECT_EQ(ibv_detach_mcast(queue_pair, &group, lid + 1), EINVAL);
  EXPECT_EQ(ibv_detach_mcast(queue_pair, &group, lid), 0);
}

}  // namespace
}  // namespace rig::conformance
