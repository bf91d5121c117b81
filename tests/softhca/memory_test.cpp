#include "tests/softhca/rig.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace rig {
namespace {

TEST(Memory, ARemoteViolationCompletesInErrorEvenUnsignalledAndTouchesNothing) {
  using Spoil = std::function<ibv_sge(Node&)>;
  const auto with_key = [](Node& node, const ibv_mr* region) {
    return ibv_sge{node.entry(0, 8).addr, 8, region->rkey};
  };
  const std::vector<Spoil> violations = {
      [](Node& node) { return node.entry(Node::buffer_size - 7, 8); },
      [](Node& node) { return node.entry(-1, 8); },
      [&](Node& node) {
        return with_key(node, node.make_mr(node.buffer.data(), 8, IBV_ACCESS_REMOTE_READ));
      },
      [&](Node& node) {
        ibv_pd* other = node.own(ibv_alloc_pd(node.context), ibv_dealloc_pd);
        return with_key(
            node, node.own(ibv_reg_mr(other, node.buffer.data(), 8, all_access), ibv_dereg_mr));
      },
      [&](Node& node) {
        ibv_mr* region = node.make_mr(node.buffer.data(), 8, all_access);
        const ibv_sge stale = with_key(node, region);
        node.destroy(region);
        node.make_mr(node.buffer.data(), 8, all_access);
        return stale;
      }};
  for (const Spoil& violation : violations) {
    Connection link;
    link.a.fill(0, 8, 1);
    EXPECT_EQ(link.run({.opcode = IBV_WR_RDMA_WRITE,
                        .entries = {link.a.entry(0, 8)},
                        .flags = 0,
                        .remote = violation(link.b)}),
              IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(link.b.next_event().event_type, IBV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(link.b.buffer.front() | link.b.buffer.back(), 0);
  }
}

TEST(Memory, TheRespondersQueuePairMustAllowTheAccess) {
  Connection link([](ibv_qp_attr& it) { it.qp_access_flags = IBV_ACCESS_REMOTE_WRITE; });
  ASSERT_EQ(post(link.to, {.opcode = IBV_WR_RDMA_READ,
                           .entries = {link.b.entry(0, 8)},
                           .remote = link.a.entry(0, 8)}),
            0);
  EXPECT_EQ(link.b.next().status, IBV_WC_REM_ACCESS_ERR);
}

TEST(Memory, LocalBuffersMustBeRegisteredToo) {
  Connection sending;
  EXPECT_EQ(sending.run({.entries = {sending.a.entry(Node::buffer_size, 1)}, .flags = 0}),
            IBV_WC_LOC_PROT_ERR);
  Connection receiving;
  ASSERT_EQ(receiving.b.receive(receiving.to, Node::buffer_size - 4, 8), 0);
  EXPECT_EQ(receiving.run({.entries = {receiving.a.entry(0, 8)}}), IBV_WC_REM_OP_ERR);
  EXPECT_EQ(receiving.b.next().status, IBV_WC_LOC_PROT_ERR);
}

TEST(Memory, RegistrationChecksRightsAndMappings) {
  Node node(0);
  const auto error_of = [&](void* address, std::size_t length, int access) {
    return node.make_mr(address, length, access) != nullptr ? 0 : errno;
  };
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(error_of(node.buffer.data(), 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(error_of(node.buffer.data(), 0, 0), EINVAL);
  EXPECT_EQ(error_of(page, 8, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(error_of(page, 8, IBV_ACCESS_REMOTE_READ), 0);
  munmap(page, 4096);
  EXPECT_EQ(error_of(page, 8, 0), EFAULT);
}

TEST(Memory, EveryRegistrationCountsAgainstMemlockOverlapsToo) {
  if (!on_fabric("--memlock 1MiB")) return;
  Node node(0);
  if (node.mr != nullptr) node.destroy(node.mr);
  const std::size_t page = getpagesize();
  std::uint8_t* boundary =
      &node.buffer[page - reinterpret_cast<std::uintptr_t>(node.buffer.data()) % page];
  ibv_mr* last = nullptr;
  // Two bytes across a boundary pin two pages.
  for (std::size_t pinned = 0; pinned < 1 << 20; pinned += 2 * page) {
    ASSERT_NE(last = node.make_mr(boundary - 1, 2, 0), nullptr);
  }
  EXPECT_EQ(node.make_mr(boundary, 1, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  node.destroy(last);
  EXPECT_NE(node.make_mr(boundary, 1, 0), nullptr);
  EXPECT_EQ(fabric_counter(".registered_bytes_peak"), 1U << 20);
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  EXPECT_EQ(limit.rlim_cur, 1U << 20);
}

ibv_wc_status send_after_fork() {
  Connection link;
  const pid_t child = fork();
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(link.b.receive(link.to, 0, 8), 0);
  return link.run({.entries = {link.a.entry(0, 8)}});
}

TEST(Memory, OnAnOldKernelForkBreaksRegions) {
  if (!on_fabric("--needs-fork-init")) return;
  EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
  EXPECT_EQ(send_after_fork(), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(ibv_fork_init(), EINVAL);
}

TEST(Memory, OnAnOldKernelForkInitProtectsRegions) {
  if (!on_fabric("--needs-fork-init")) return;
  ASSERT_EQ(ibv_fork_init(), 0);
  EXPECT_EQ(send_after_fork(), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rig
