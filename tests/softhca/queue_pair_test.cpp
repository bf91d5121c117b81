#include "tests/softhca/rig.hpp"

#include <fcntl.h>

namespace rig {
namespace {

void expect_exact_masks(ibv_qp* queue_pair, ibv_qp_attr attributes) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = state;
    const int mask = required_mask(queue_pair->qp_type, state);
    for (int bit = 1; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
      if ((mask & bit) == 0) continue;
      EXPECT_EQ(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | (mask & ~bit)), EINVAL)
          << bit;
    }
    const int foreign = queue_pair->qp_type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
    EXPECT_EQ(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | mask | foreign), EINVAL);
    EXPECT_EQ(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | mask), 0);
  }
}

TEST(QueuePair, EachTransitionNeedsExactlyItsAttributes) {
  Node node(0);
  ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  ibv_qp_init_attr_ex target{.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD};
  target.xrcd = node.own(ibv_open_xrcd(node.context, &domain), ibv_close_xrcd);
  for (ibv_qp* queue_pair : {node.make_qp(IBV_QPT_UD), node.make_qp(IBV_QPT_RC),
                             node.make_qp(IBV_QPT_UC), node.make_qp(IBV_QPT_XRC_SEND),
                             node.own(ibv_create_qp_ex(node.context, &target), ibv_destroy_qp)}) {
    SCOPED_TRACE(queue_pair->qp_type);
    expect_exact_masks(queue_pair, attributes_towards(node.address(), 1));
  }
}

TEST(QueuePair, XrcAcceptsTheMasksOfRc) {
  Node node(0);
  ibv_qp* queue_pair = node.make_qp(IBV_QPT_XRC_SEND);
  ibv_qp_attr attributes = attributes_towards(node.address(), 1);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = state;
    EXPECT_EQ(
        ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | required_mask(IBV_QPT_RC, state)), 0);
  }
}

TEST(QueuePair, StatesCannotBeSkippedNorValuesBeOutOfRange) {
  Node node(0);
  ibv_qp* queue_pair = node.make_qp(IBV_QPT_RC);
  const ibv_qp_attr sound = attributes_towards(node.address(), 1);
  EXPECT_EQ(move_to(queue_pair, IBV_QPS_RTR, sound), EINVAL);
  ASSERT_EQ(move_to(queue_pair, IBV_QPS_INIT, sound), 0);
  for (const Tweak& spoil : std::vector<Tweak>{
           [](auto& it) { it.rq_psn = 1 << 24; }, [](auto& it) { it.max_dest_rd_atomic = 17; },
           [](auto& it) { it.ah_attr.port_num = 2; }, [](auto& it) { it.path_mtu = {}; }}) {
    ibv_qp_attr attributes = sound;
    spoil(attributes);
    EXPECT_EQ(move_to(queue_pair, IBV_QPS_RTR, attributes), EINVAL);
  }
  EXPECT_EQ(state_of(queue_pair), IBV_QPS_INIT);
}

TEST(QueuePair, AControlledQkeyNeedsPrivilege) {
  Node node(0);
  EXPECT_EQ(move_to(node.make_qp(IBV_QPT_UD), IBV_QPS_INIT, {.qkey = 1U << 31, .port_num = 1}),
            EPERM);
}

TEST(QueuePair, PostsAreRefusedBeforeTheirState) {
  Node node(0);
  ibv_qp* queue_pair = node.make_qp(IBV_QPT_RC);
  const ibv_qp_attr attributes = attributes_towards(node.address(), 1);
  EXPECT_EQ(node.receive(queue_pair, 0, 8), EINVAL);
  ASSERT_EQ(move_to(queue_pair, IBV_QPS_INIT, attributes), 0);
  EXPECT_EQ(node.receive(queue_pair, 0, 8), 0);
  ASSERT_EQ(move_to(queue_pair, IBV_QPS_RTR, attributes), 0);
  EXPECT_EQ(post(queue_pair, {}), EINVAL);
}

TEST(QueuePair, SendSlotsFreeOnlyWhenALaterCompletionIsPolled) {
  Connection link;
  const Work unsignalled{.opcode = IBV_WR_RDMA_WRITE, .flags = 0};
  for (int count = 0; count < 63; ++count) ASSERT_EQ(post(link.from, unsignalled), 0);
  ASSERT_EQ(post(link.from, {.opcode = IBV_WR_RDMA_WRITE}), 0);
  EXPECT_EQ(post(link.from, unsignalled), ENOMEM);
  EXPECT_EQ(link.a.next().status, IBV_WC_SUCCESS);
  for (int count = 0; count < 64; ++count) ASSERT_EQ(post(link.from, unsignalled), 0);
  EXPECT_EQ(post(link.from, unsignalled), ENOMEM);
}

TEST(QueuePair, ItGrantsNoMoreThanWasAskedFor) {
  Connection link;
  const ibv_sge byte = link.a.entry(0, 1);
  EXPECT_EQ(post(link.from, {.entries = {link.a.entry(0, 65)}, .flags = IBV_SEND_INLINE}), EINVAL);
  EXPECT_EQ(post(link.from, {.entries = {byte, byte, byte}}), EINVAL);
  for (int count = 0; count < 64; ++count) ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  EXPECT_EQ(link.b.receive(link.to, 0, 8), ENOMEM);
}

TEST(QueuePair, TheInlineLimitAndTheMtuAreTheFabrics) {
  if (!on_fabric("--inline 63 --mtu 512")) return;
  Node node(0);
  EXPECT_EQ(node.make_qp(IBV_QPT_RC), nullptr);
  ibv_qp_init_attr wanted{nullptr, node.cq, node.cq, nullptr, {1, 1, 1, 1, 63}, IBV_QPT_RC};
  ibv_qp* queue_pair = node.own(ibv_create_qp(node.pd, &wanted), ibv_destroy_qp);
  ASSERT_NE(queue_pair, nullptr);
  ibv_qp_attr attributes = attributes_towards(node.address(), 1);
  ASSERT_EQ(move_to(queue_pair, IBV_QPS_INIT, attributes), 0);
  EXPECT_EQ(move_to(queue_pair, IBV_QPS_RTR, attributes), EINVAL);
  attributes.path_mtu = IBV_MTU_512;
  EXPECT_EQ(move_to(queue_pair, IBV_QPS_RTR, attributes), 0);
}

TEST(QueuePair, ObjectsInUseCannotBeDestroyed) {
  Node node(0);
  ibv_srq* shared = node.make_srq(4);
  node.make_qp(IBV_QPT_RC, {.srq = shared});
  for (void* object : std::vector<void*>{shared, node.cq, node.channel, node.pd}) {
    EXPECT_EQ(node.destroy(object), EBUSY);
  }
}

TEST(QueuePair, AResetOneForgetsItsWorkAndConnectsAgain) {
  Connection link;
  ASSERT_EQ(link.b.receive(link.to, 0, 8), 0);
  ASSERT_EQ(link.b.receive(link.to, 8, 8), 0);
  ASSERT_EQ(post(link.from, {}), 0);
  ASSERT_EQ(move_to(link.from, IBV_QPS_RESET, {}), 0);
  ASSERT_EQ(move_to(link.to, IBV_QPS_RESET, {}), 0);
  EXPECT_TRUE(link.a.idle() && link.b.idle());
  connect(link.a, link.from, link.b, link.to);
  ASSERT_EQ(link.b.receive(link.to, 16, 8), 0);
  EXPECT_EQ(link.run({}), IBV_WC_SUCCESS);
  EXPECT_EQ(link.b.next().wr_id, 16U);
}

TEST(QueuePair, ThousandsOfConnectionsShareOneReceiveQueue) {
  Node a(0);
  Node b(1);
  ibv_srq* shared = b.make_srq(1);
  for (int count = 0; count < 2000; ++count) {
    ibv_qp* from = a.make_qp(IBV_QPT_RC, {.depth = 1});
    ibv_qp* to = b.make_qp(IBV_QPT_RC, {.srq = shared});
    connect(a, from, b, to);
    ASSERT_EQ(b.receive(shared, 0, 8), 0);
    ASSERT_EQ(post(from, {.flags = 0}), 0);
    ASSERT_EQ(b.next().qp_num, to->qp_num);
  }
}

}  // namespace
}  // namespace rig
