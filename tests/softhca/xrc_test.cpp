#include "tests/softhca/rig.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace rig {
namespace {

ibv_xrcd* open_domain(Node& node, int file, int flags = O_CREAT) {
  ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
  return node.own(ibv_open_xrcd(node.context, &wanted), ibv_close_xrcd);
}

/// One process's part of an XRC domain.
struct Sharer : Node {
  Sharer(int node, int file) : Node(node), domain(open_domain(*this, file)) {
    ibv_srq_init_attr_ex wanted{nullptr,
                                {8, 1, 0},
                                IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                IBV_SRQT_XRC,
                                pd,
                                domain,
                                cq};
    queue = own(ibv_create_srq_ex(context, &wanted), ibv_destroy_srq);
    EXPECT_EQ(ibv_get_srq_num(queue, &number), 0);
    EXPECT_EQ(receive(queue, 0, 100), 0);
  }

  ibv_qp* open(std::uint32_t queue_pair) {
    ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                            queue_pair, domain, nullptr, IBV_QPT_XRC_RECV};
    return own(ibv_open_qp(context, &wanted), ibv_destroy_qp);
  }

  ibv_xrcd* domain;
  ibv_srq* queue = nullptr;
  std::uint32_t number = 0;
};

struct Xrc : testing::Test {
  Xrc() {
    ibv_qp_init_attr_ex wanted{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = first.domain};
    target = first.own(ibv_create_qp_ex(first.context, &wanted), ibv_destroy_qp);
    connect(sender, from, first, target);
  }
  ~Xrc() override { close(file); }

  ibv_wc_status send_to(std::uint32_t number) {
    EXPECT_EQ(post(from, {.entries = {sender.entry(0, 8)}, .remote_number = number}), 0);
    return sender.next().status;
  }

  int file = memfd_create("domain", 0);
  Node sender{0};
  Sharer first{1, file};
  Sharer second{1, file};
  ibv_qp* from = sender.make_qp(IBV_QPT_XRC_SEND);
  ibv_qp* target;
};

TEST_F(Xrc, OneSendingQueuePairReachesEverySrqOfTheDomain) {
  for (Sharer* sharer : {&first, &second}) {
    EXPECT_EQ(send_to(sharer->number), IBV_WC_SUCCESS);
    EXPECT_EQ(sharer->next().qp_num, target->qp_num);
  }
}

TEST_F(Xrc, RdmaUsesTheProtectionDomainOfTheSrq) {
  sender.fill(0, 100, 3);
  Work write{.opcode = IBV_WR_RDMA_WRITE,
             .entries = {sender.entry(0, 100)},
             .remote = second.entry(0, 100),
             .remote_number = second.number};
  ASSERT_EQ(post(from, write), 0);
  EXPECT_EQ(sender.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(second.holds(0, 100, 3));
  write.remote_number = first.number;
  ASSERT_EQ(post(from, write), 0);
  EXPECT_EQ(sender.next().status, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Xrc, TheReceiveQueuePairDiesWithItsLastHandle) {
  const std::uint32_t number = target->qp_num;
  ibv_qp* handle = second.open(number);
  ASSERT_NE(handle, nullptr);
  ASSERT_EQ(first.destroy(target), 0);
  EXPECT_EQ(send_to(second.number), IBV_WC_SUCCESS);
  ASSERT_EQ(second.destroy(handle), 0);
  EXPECT_EQ(second.open(number), nullptr);
  EXPECT_EQ(send_to(first.number), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Xrc, ASendToADestroyedSrqBreaksTheQueuePairForAllItsSharers) {
  ibv_qp* handle = second.open(target->qp_num);
  ASSERT_EQ(first.destroy(first.queue), 0);
  EXPECT_EQ(send_to(first.number), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(second.next_event().element.qp, handle);
  EXPECT_EQ(state_of(handle), IBV_QPS_ERR);
  EXPECT_EQ(send_to(second.number), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Xrc, ADomainIsKeyedByDeviceAndInode) {
  EXPECT_EQ(open_domain(sender, file, 0), nullptr);
  EXPECT_NE(open_domain(second, file, 0), nullptr);
  EXPECT_EQ(open_domain(second, file, O_CREAT | O_EXCL), nullptr);
  EXPECT_EQ(first.destroy(first.domain), EBUSY);
  Sharer stranger(1, -1);
  EXPECT_EQ(stranger.open(target->qp_num), nullptr);
  EXPECT_EQ(send_to(stranger.number), IBV_WC_REM_INV_REQ_ERR);
}

TEST(XrcAbsent, TheDeviceSaysSoAndRefusesIt) {
  if (!on_fabric("--no-xrc")) return;
  Node node(0);
  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(node.context, &device), 0);
  EXPECT_EQ(device.device_cap_flags & IBV_DEVICE_XRC, 0U);
  EXPECT_EQ(open_domain(node, -1), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_EQ(node.make_qp(IBV_QPT_XRC_SEND), nullptr);
}

}  // namespace
}  // namespace rig
