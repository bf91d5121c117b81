#include "tests/softhca/rig.hpp"

#include <chrono>
#include <cstring>

namespace rig {
namespace {

void expect_every_size_arrives() {
  Connection link;
  for (const std::size_t size : {0, 1, 83, 84, 4096, 16384, 16385, 300'001}) {
    SCOPED_TRACE(size);
    const int seed = static_cast<int>(size);
    link.a.fill(3, size, seed);
    ASSERT_EQ(link.b.receive(link.to, 5, size), 0);
    const std::vector<ibv_sge> halves = {link.a.entry(3, size / 2),
                                         link.a.entry(3 + size / 2, size - size / 2)};
    EXPECT_EQ(link.run({.opcode = IBV_WR_SEND_WITH_IMM, .entries = halves, .immediate = 77}),
              IBV_WC_SUCCESS);
    const ibv_wc received = link.b.next();
    EXPECT_EQ(received.byte_len, size);
    EXPECT_EQ(received.wc_flags, IBV_WC_WITH_IMM);
    EXPECT_EQ(received.imm_data, 77U);
    EXPECT_TRUE(link.b.holds(5, size, seed));
    EXPECT_EQ(link.run({.opcode = IBV_WR_RDMA_READ,
                        .entries = {link.a.entry(400'000, size)},
                        .remote = link.b.entry(5, size)}),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(link.a.holds(400'000, size, seed));
  }
}

TEST(Connected, EverySizeIsSentAndReadBack) { expect_every_size_arrives(); }

TEST(Connected, EverySizeIsSentAndReadBackWithoutProcessVm) {
  if (on_fabric("--no-process-vm")) expect_every_size_arrives();
}

TEST(Connected, ABurstLargerThanTheStagingAreaArrivesWhole) {
  Connection link;
  constexpr std::size_t size = 15'000;
  for (int round = 0; round < 3; ++round) {
    for (int index = 0; index < 60; ++index) {
      ASSERT_EQ(link.b.receive(link.to, index * size, size), 0);
      link.a.fill(0, size, round + index);
      ASSERT_EQ(link.run({.entries = {link.a.entry(0, size)}}), IBV_WC_SUCCESS);
    }
    for (int index = 0; index < 60; ++index) {
      ASSERT_EQ(link.b.next().wr_id, index * size);
      ASSERT_TRUE(link.b.holds(index * size, size, round + index));
    }
  }
}

TEST(Connected, AWriteWithImmediateDataConsumesAReceive) {
  Connection link;
  link.a.fill(0, 5000, 1);
  ASSERT_EQ(link.b.receive(link.to, 0, 0), 0);
  EXPECT_EQ(link.run({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                      .entries = {link.a.entry(0, 5000)},
                      .remote = link.b.entry(9, 5000)}),
            IBV_WC_SUCCESS);
  const ibv_wc received = link.b.next();
  EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(received.byte_len, 5000U);
  EXPECT_TRUE(link.b.holds(9, 5000, 1));
}

TEST(Connected, AtomicsReturnTheOldValueAndNeedAlignment) {
  Connection link;
  const auto apply = [&](ibv_wr_opcode opcode, std::uint64_t operand, std::uint64_t swap) {
    EXPECT_EQ(link.run({.opcode = opcode,
                        .entries = {link.a.entry(0, 8)},
                        .remote = link.b.entry(0, 8),
                        .compare_add = operand,
                        .swap = swap}),
              IBV_WC_SUCCESS);
    std::uint64_t old = 0;
    std::memcpy(&old, link.a.buffer.data(), sizeof old);
    return old;
  };
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 9), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 9), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 9U);
  EXPECT_EQ(link.run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                      .entries = {link.a.entry(0, 8)},
                      .remote = link.b.entry(4, 8)}),
            IBV_WC_REM_INV_REQ_ERR);
}

TEST(Connected, ASendWaitsForAReceiveWhileTheSenderSleeps) {
  Connection link;
  link.a.fill(0, 8, 1);
  ASSERT_EQ(ibv_req_notify_cq(link.a.cq, 0), 0);
  ASSERT_EQ(post(link.from, {.entries = {link.a.entry(0, 8)}, .flags = IBV_SEND_INLINE}), 0);
  link.a.fill(0, 8, 2);
  ASSERT_EQ(post(link.from, {.entries = {link.a.entry(0, 8)}}), 0);
  EXPECT_FALSE(becomes_readable(link.a.channel->fd, 30));
  ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  ASSERT_EQ(link.b.receive(link.to, 8, 8), 0);
  EXPECT_TRUE(becomes_readable(link.a.channel->fd));
  EXPECT_EQ(link.b.next().wr_id, 0U);
  EXPECT_EQ(link.b.next().wr_id, 8U);
  EXPECT_TRUE(link.b.holds(0, 8, 1) && link.b.holds(8, 8, 2));
}

TEST(Connected, LimitedRnrRetriesRunOut) {
  Connection link([](ibv_qp_attr& it) { it.rnr_retry = 6; });
  EXPECT_EQ(link.run({}), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(Connected, ASilentPeerGivesRetryExceededAfterAllTimeoutsAndTheRestFlush) {
  Connection link([](ibv_qp_attr& it) { it.timeout = 10; });
  ASSERT_EQ(link.b.destroy(link.to), 0);
  ASSERT_EQ(link.a.receive(link.from, 0, 8), 0);
  const auto start = std::chrono::steady_clock::now();
  ASSERT_EQ(post(link.from, {.flags = 0}), 0);
  ASSERT_EQ(post(link.from, {.flags = 0}), 0);
  EXPECT_EQ(link.a.next().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::nanoseconds(4096 << 10) * 4);
  EXPECT_EQ(link.a.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(link.a.next().status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(link.a.receive(link.from, 0, 8), 0);
  EXPECT_EQ(link.a.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(link.run({}), IBV_WC_WR_FLUSH_ERR);
}

TEST(Connected, AWrongPsnPkeyAddressOrNumberGetsNoAnswer) {
  for (const Tweak& spoil : std::vector<Tweak>{
           [](auto& it) { it.sq_psn = 5; }, [](auto& it) { it.pkey_index = 1; },
           [](auto& it) { it.ah_attr.dlid = 999; }, [](auto& it) { ++it.dest_qp_num; }}) {
    EXPECT_EQ(Connection(spoil).run({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  }
}

TEST(Connected, ASendBeforeThePeerIsReadyIsRetriedAndAnnouncedThere) {
  Node a(0);
  Node b(1);
  ibv_qp* from = a.make_qp(IBV_QPT_RC);
  ibv_qp* to = b.make_qp(IBV_QPT_RC);
  ibv_qp_attr patient = attributes_towards(b.address(), to->qp_num);
  patient.timeout = 16;
  patient.retry_cnt = 7;
  bring_up(from, patient);
  ASSERT_EQ(post(from, {.opcode = IBV_WR_RDMA_WRITE}), 0);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR}) {
    ASSERT_EQ(move_to(to, state, attributes_towards(a.address(), from->qp_num)), 0);
  }
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.next_event().event_type, IBV_EVENT_COMM_EST);
}

TEST(Connected, AMessageLongerThanTheReceiveBreaksBothEnds) {
  Connection link;
  ASSERT_EQ(link.b.receive(link.to, 0, 7), 0);
  EXPECT_EQ(link.run({.entries = {link.a.entry(0, 8)}}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(link.b.next().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(state_of(link.from), IBV_QPS_ERR);
  EXPECT_EQ(state_of(link.to), IBV_QPS_ERR);
}

TEST(Connected, DifferentPathMtusBreakALongMessage) {
  Connection link([](ibv_qp_attr& it) { it.path_mtu = IBV_MTU_4096; });
  EXPECT_EQ(link.run({.opcode = IBV_WR_RDMA_WRITE,
                      .entries = {link.a.entry(0, 1025)},
                      .remote = link.b.entry(0, 1025)}),
            IBV_WC_REM_INV_REQ_ERR);
}

TEST(Connected, UcSendsAndWritesButLosesWhatFindsNoReceive) {
  Node a(0);
  Node b(1);
  ibv_qp* from = a.make_qp(IBV_QPT_UC);
  ibv_qp* to = b.make_qp(IBV_QPT_UC);
  connect(a, from, b, to);
  a.fill(0, 9000, 4);
  EXPECT_EQ(post(from, {.opcode = IBV_WR_RDMA_READ}), EINVAL);
  ASSERT_EQ(post(from, {.entries = {a.entry(0, 1)}}), 0);
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  ASSERT_EQ(b.receive(to, 0, 9000), 0);
  ASSERT_EQ(
      post(from,
           {.opcode = IBV_WR_RDMA_WRITE, .entries = {a.entry(0, 99)}, .remote = b.entry(9000, 99)}),
      0);
  ASSERT_EQ(post(from, {.entries = {a.entry(0, 9000)}}), 0);
  EXPECT_EQ(b.next().byte_len, 9000U);
  EXPECT_TRUE(b.holds(0, 9000, 4) && b.holds(9000, 99, 4));
}

}  // namespace
}  // namespace rig
