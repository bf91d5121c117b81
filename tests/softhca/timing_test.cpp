// Only the least time is checked: a loaded machine may take any longer.
#include "tests/softhca/rig.hpp"

#include <chrono>

namespace rig {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

TEST(Timed, NoTransferIsFasterThanItsPortAndTheDataIsRight) {
  if (!on_fabric("--timed --hca soft0:rate=10")) return;
  constexpr std::size_t size = Node::buffer_size;
  constexpr int count = 32;
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Connection link;
    (opcode == IBV_WR_RDMA_WRITE ? link.a : link.b).fill(0, size, 5);
    const Work work{.opcode = opcode,
                    .entries = {link.a.entry(0, size)},
                    .remote = {link.b.entry(0, size).addr, 0, link.b.mr->rkey}};
    const auto start = steady_clock::now();
    for (int i = 0; i < count; ++i) ASSERT_EQ(post(link.from, work), 0);
    for (int i = 0; i < count; ++i) ASSERT_EQ(link.a.next().status, IBV_WC_SUCCESS);
    EXPECT_GE(steady_clock::now() - start, microseconds(count * size * 8 / 10'000));
    EXPECT_TRUE(link.a.holds(0, size, 5) && link.b.holds(0, size, 5));
  }
}

TEST(Timed, RegisteringTakesItsTime) {
  if (!on_fabric("--timed")) return;
  constexpr int count = 100;
  Node node(0);
  const auto start = steady_clock::now();
  for (int i = 0; i < count; ++i) {
    ASSERT_NE(node.make_mr(node.buffer.data(), Node::buffer_size, all_access), nullptr);
  }
  EXPECT_GE(steady_clock::now() - start, count * microseconds(16 + 62));
}

}  // namespace
}  // namespace rig
