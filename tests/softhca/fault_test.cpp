#include "tests/softhca/rig.hpp"

#include <algorithm>
#include <numeric>

namespace rig {
namespace {

/// Sends numbered datagrams, and returns the numbers that have arrived in the end.
std::vector<std::uint32_t> send_numbered(std::uint32_t count) {
  Datagrams link;
  for (int posted = 0; posted < 1024; ++posted) EXPECT_EQ(link.b.receive(link.to, 0, 100), 0);
  Work work = link.work(1);
  work.opcode = IBV_WR_SEND_WITH_IMM;
  for (; work.immediate < count; ++work.immediate) EXPECT_EQ(link.run(work), IBV_WC_SUCCESS);
  std::vector<std::uint32_t> numbers(count + fabric_counter(".duplicated") -
                                     fabric_counter(".dropped"));
  for (std::uint32_t& number : numbers) number = link.b.next().imm_data;
  EXPECT_TRUE(link.b.idle());
  return numbers;
}

TEST(Fault, LossDropsItsFractionAndFollowsFromTheSeed) {
  if (!on_fabric("--loss 0.3 --seed 7")) return;
  const std::vector<std::uint32_t> numbers = send_numbered(1000);
  EXPECT_NEAR(numbers.size(), 700, 60);
  EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), 0U), 352935U)
      << "every run of seed 7 loses the same ones";
  EXPECT_EQ(Connection().run({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST(Fault, DatagramsAreDuplicatedAndReorderedButNoneIsLost) {
  if (!on_fabric("--duplicate 0.2 --reorder 0.2")) return;
  std::vector<std::uint32_t> numbers = send_numbered(500);
  EXPECT_NEAR(numbers.size(), 600, 40);
  EXPECT_FALSE(std::is_sorted(numbers.begin(), numbers.end()));
  std::sort(numbers.begin(), numbers.end());
  EXPECT_EQ(std::unique(numbers.begin(), numbers.end()) - numbers.begin(), 500);
}

TEST(Fault, ChosenDatagramsAreDropped) {
  if (!on_fabric("--drop-unicast 1,4")) return;
  EXPECT_EQ(send_numbered(5), (std::vector<std::uint32_t>{1, 2, 4}));
}

TEST(Fault, OnlyDatagramsOfTheChosenKindAreCounted) {
  if (!on_fabric("--drop-unicast 2 --drop-from-size 3 --drop-with-byte 1=7")) return;
  Datagrams link;
  for (int posted = 0; posted < 8; ++posted) ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  for (const auto& [size, byte] : {std::pair{3, 7}, {2, 7}, {4, 8}, {5, 7}, {6, 7}}) {
    link.a.buffer[1] = byte;
    ASSERT_EQ(link.run(link.work(size)), IBV_WC_SUCCESS);
  }
  for (const unsigned size : {3, 2, 4, 6}) EXPECT_EQ(link.b.next().byte_len, grh_size + size);
}

TEST(Fault, DelayExposesEarlyReuseOfABufferOrAnAddressHandle) {
  if (!on_fabric("--delay 1000000")) return;
  Datagrams link;
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  ASSERT_EQ(post(link.from, link.work(8)), 0);
  Work orphan = link.work(8);
  orphan.ah = link.a.make_ah(link.b.address());
  ASSERT_EQ(post(link.from, orphan), 0);
  link.a.fill(0, 8, 9);
  ASSERT_EQ(link.a.destroy(orphan.ah), 0);
  link.b.next();
  EXPECT_TRUE(link.b.holds(grh_size, 8, 9));
  EXPECT_EQ(link.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(link.a.next().status, IBV_WC_LOC_QP_OP_ERR);
}

TEST(Fault, AnOutageBreaksOnlyConnectionsWhoseRetriesRunOut) {
  if (!on_fabric("--outage on")) return;
  Connection hasty;
  EXPECT_EQ(hasty.run({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(send_numbered(3).empty());
  Connection patient([](ibv_qp_attr& it) {
    it.timeout = 18;
    it.retry_cnt = 7;
  });
  ASSERT_EQ(post(patient.from, {.opcode = IBV_WR_RDMA_WRITE}), 0);
  EXPECT_TRUE(patient.a.idle());
  soft_control("--outage off");
  EXPECT_EQ(patient.a.next().status, IBV_WC_SUCCESS);
}

TEST(Fault, APortGoesDownAndComesBackWithEvents) {
  if (!on_fabric("--link ib")) return;  // Its own, since the port joins no group for a while after.
  Datagrams link;
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  soft_control("port-down --node 1");
  const ibv_async_event event = link.b.next_event();
  EXPECT_EQ(event.event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(event.element.port_num, 1);
  ibv_port_attr port{};
  ibv_query_port(link.b.context, 1, &port);
  EXPECT_EQ(port.state, IBV_PORT_DOWN);
  EXPECT_EQ(link.run(link.work(1)), IBV_WC_SUCCESS);
  soft_control("port-up --node 1");
  EXPECT_EQ(link.b.next_event().event_type, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(link.run(link.work(2)), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().byte_len, grh_size + 2);
  EXPECT_FALSE(becomes_readable(link.a.context->async_fd, 0));
}

TEST(Fault, ChosenQueuePairsAndCompletionQueuesAreMadeToFail) {
  Datagrams link;
  ibv_qp* spared = link.b.make_qp(IBV_QPT_RC);
  ASSERT_EQ(link.b.receive(link.to, 0, 100), 0);
  soft_control("qp-error --node 1 --qp-type ud");
  EXPECT_EQ(link.b.next_event().element.qp, link.to);
  EXPECT_EQ(link.b.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(state_of(spared), IBV_QPS_RESET);
  EXPECT_EQ(state_of(link.from), IBV_QPS_RTS);
  soft_control("cq-error --node 0");
  EXPECT_EQ(link.a.next_event().element.cq, link.a.cq);
  EXPECT_EQ(link.a.next_event().event_type, IBV_EVENT_QP_FATAL);
}

TEST(Fault, ARemovedDeviceAllowsOnlyTeardown) {
  if (!on_fabric("")) return;
  Connection link;
  ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  soft_control("remove-device --node 1");
  EXPECT_EQ(link.b.next_event().event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(link.b.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(link.b.make_cq(1), nullptr);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(link.run({}), IBV_WC_RETRY_EXC_ERR);
  EXPECT_THROW(Node(1), std::runtime_error);
}

TEST(Fault, QueuePairsAndRegistrationsRunOut) {
  if (!on_fabric("--max-qps 3 --max-node-qps 2")) return;
  Connection link;
  EXPECT_NE(link.a.make_qp(IBV_QPT_UD), nullptr);
  EXPECT_EQ(link.b.make_qp(IBV_QPT_UD), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  soft_control("--max-qps none --fail-registration on");
  EXPECT_EQ(link.a.make_qp(IBV_QPT_UD), nullptr);
  EXPECT_NE(link.b.make_qp(IBV_QPT_UD), nullptr);
  EXPECT_EQ(link.a.make_mr(link.a.buffer.data(), 1, 0), nullptr);
}

}  // namespace
}  // namespace rig
