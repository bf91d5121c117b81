#include "tests/softhca/rig.hpp"

#include <fcntl.h>
#include <thread>

namespace rig {
namespace {

void take_cq_event(const Node& node) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  ASSERT_TRUE(becomes_readable(node.channel->fd));
  ASSERT_EQ(ibv_get_cq_event(node.channel, &queue, &context), 0);
  EXPECT_EQ(context, &node);
  ibv_ack_cq_events(queue, 1);
}

TEST(Completion, AnArmedQueueFiresOnceAndOnlyForNewCompletions) {
  Connection link;
  for (int count = 0; count < 3; ++count) ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  ASSERT_EQ(link.run({}), IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_req_notify_cq(link.b.cq, 0), 0);
  EXPECT_FALSE(becomes_readable(link.b.channel->fd, 20));
  ASSERT_EQ(link.run({}), IBV_WC_SUCCESS);
  take_cq_event(link.b);
  ASSERT_EQ(link.run({}), IBV_WC_SUCCESS);
  EXPECT_FALSE(becomes_readable(link.b.channel->fd, 20));
  fcntl(link.b.channel->fd, F_SETFL, O_NONBLOCK);
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  EXPECT_EQ(ibv_get_cq_event(link.b.channel, &queue, &context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST(Completion, ArmedForSolicitedEventsItIgnoresOthers) {
  Connection link;
  for (int count = 0; count < 2; ++count) ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  ASSERT_EQ(ibv_req_notify_cq(link.b.cq, 1), 0);
  ASSERT_EQ(link.run({}), IBV_WC_SUCCESS);
  EXPECT_FALSE(becomes_readable(link.b.channel->fd, 20));
  ASSERT_EQ(link.run({.flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED}), IBV_WC_SUCCESS);
  take_cq_event(link.b);
}

TEST(Completion, AnOverrunQueueIsUnusableAndFailsItsQueuePairs) {
  for (const int receives : {0, 2, 5}) {
    SCOPED_TRACE(receives);
    Node a(0);
    Node b(1);
    ibv_cq* small = a.make_cq(4);
    ibv_qp* near = a.make_qp(IBV_QPT_RC, {.cq = small});
    ibv_qp* far = b.make_qp(IBV_QPT_RC);
    connect(a, near, b, far);
    for (int count = 0; count < receives; ++count) {
      ASSERT_EQ(a.receive(near, 0, 8), 0);
      ASSERT_EQ(post(far, {}), 0);
    }
    for (int count = receives; count < 5; ++count) {
      ASSERT_EQ(post(near, {.opcode = IBV_WR_RDMA_WRITE}), 0);
    }
    EXPECT_EQ(a.next_event().event_type, IBV_EVENT_CQ_ERR);
    EXPECT_EQ(a.next_event().element.qp, near);
    ibv_wc completion{};
    EXPECT_LT(ibv_poll_cq(small, 1, &completion), 0);
  }
}

TEST(Completion, ASharedReceiveQueueReportsItsLimitOnceAndTheLastRequestOfAFailedUser) {
  Node a(0);
  Node b(1);
  ibv_srq* shared = b.make_srq(4);
  ibv_qp* from = a.make_qp(IBV_QPT_RC);
  ibv_qp* to = b.make_qp(IBV_QPT_RC, {.srq = shared});
  connect(a, from, b, to);
  EXPECT_EQ(b.receive(to, 0, 8), EINVAL);
  for (int count = 0; count < 4; ++count) ASSERT_EQ(b.receive(shared, 0, 8), 0);
  ibv_srq_attr attributes{.srq_limit = 3};
  ASSERT_EQ(ibv_modify_srq(shared, &attributes, IBV_SRQ_LIMIT), 0);
  ASSERT_EQ(post(from, {}), 0);
  EXPECT_FALSE(becomes_readable(b.context->async_fd, 20));
  ASSERT_EQ(post(from, {}), 0);
  const ibv_async_event event = b.next_event();
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, shared);
  ASSERT_EQ(post(from, {}), 0);
  ASSERT_EQ(move_to(to, IBV_QPS_ERR, {}), 0);
  EXPECT_EQ(b.next_event().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  for (int count = 0; count < 3; ++count) EXPECT_EQ(b.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b.idle()) << "an SRQ's receives are not flushed";
}

TEST(Completion, ADestroyedQueuePairTakesItsCompletionsAndEventsAlong) {
  Connection link;
  ASSERT_EQ(link.b.receive(link.to, 0, 1), 0);
  ASSERT_EQ(post(link.from, {.entries = {link.a.entry(0, 2)}}), 0);
  ASSERT_TRUE(becomes_readable(link.b.context->async_fd));
  ASSERT_EQ(link.a.destroy(link.from), 0);
  ASSERT_EQ(link.b.destroy(link.to), 0);
  EXPECT_TRUE(link.a.idle() && link.b.idle());
  EXPECT_FALSE(becomes_readable(link.b.context->async_fd, 0));
}

TEST(Completion, AThreadThatSleepsOnTheChannelMissesNothing) {
  Connection link;
  constexpr int messages = 1000;
  std::thread receiver([&] {
    for (int index = 0; index < messages; ++index) {
      ASSERT_EQ(link.b.receive(link.to, 0, 200), 0);
      ibv_wc completion{};
      ASSERT_EQ(ibv_req_notify_cq(link.b.cq, 0), 0);
      while (ibv_poll_cq(link.b.cq, 1, &completion) == 0 && !testing::Test::HasFailure()) {
        take_cq_event(link.b);
        ASSERT_EQ(ibv_req_notify_cq(link.b.cq, 0), 0);
      }
      ASSERT_TRUE(link.b.holds(0, 200, index));
    }
  });
  for (int index = 0; index < messages && !HasFailure(); ++index) {
    link.a.fill(0, 200, index);
    EXPECT_EQ(link.run({.entries = {link.a.entry(0, 200)}}), IBV_WC_SUCCESS);
  }
  receiver.join();
}

}  // namespace
}  // namespace rig
