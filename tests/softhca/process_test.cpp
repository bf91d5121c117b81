#include "tests/softhca/rig.hpp"

#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <cstring>
#include <random>

namespace rig {
namespace {

struct Process : testing::Test {
  void SetUp() override {
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "ThreadSanitizer cannot start threads in a forked child";
#endif
  }
};

/// Runs `body` in a child, which tells its parent one number, and is killed with this object.
class Child {
 public:
  using Tell = std::function<void(std::uint64_t)>;

  explicit Child(const std::function<void(const Tell&)>& body) {
    int ends[2];
    EXPECT_EQ(pipe(ends), 0);
    pid_ = fork();
    if (pid_ == 0) {
      alarm(120);
      body([&](std::uint64_t value) { EXPECT_EQ(write(ends[1], &value, sizeof value), 8); });
      _exit(0);
    }
    close(ends[1]);
    EXPECT_EQ(read(ends[0], &told, sizeof told), 8);
    close(ends[0]);
  }
  Child(const Child&) = delete;
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  std::uint64_t told = 0;

 private:
  pid_t pid_;
};

TEST_F(Process, AKilledPeerFallsSilentAndWhatItHeldIsFreed) {
  if (!on_fabric("--max-node-qps 1")) return;
  Node here(0);
  ibv_qp* from = here.make_qp(IBV_QPT_RC);
  const ibv_qp_attr towards_here = attributes_towards(here.address(), from->qp_num);
  Node there(1);
  {
    const Child peer([&](const Child::Tell& tell) {
      Node node(1);
      ibv_qp* to = node.make_qp(IBV_QPT_RC);
      bring_up(to, towards_here);
      tell(to->qp_num);
      pause();
    });
    bring_up(from, attributes_towards(there.address(), peer.told));
    ASSERT_EQ(post(from, {.opcode = IBV_WR_RDMA_WRITE}), 0);
    EXPECT_EQ(here.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(there.make_qp(IBV_QPT_RC), nullptr);
    ASSERT_EQ(post(from, {}), 0);
  }
  EXPECT_EQ(here.next().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_NE(there.make_qp(IBV_QPT_RC), nullptr);
  EXPECT_EQ(counter("leaked.total"), 0U);
}

/// Keeps the fabric's locks and the receiver's busy, with messages that say how they were filled.
void send_until_killed(const ibv_ah_attr& address, std::uint32_t number, const Child::Tell& tell) {
  Node node(0);
  ibv_qp* from = node.make_ready_ud();
  Work work{.opcode = IBV_WR_SEND_WITH_IMM, .ah = node.make_ah(address), .remote_number = number};
  node.fill(0, 4096, 1);
  tell(0);
  for (;; ++work.immediate) {
    work.entries = {node.entry(0, work.immediate % 2 == 0 ? 8 : 4096)};
    post(from, work);
    node.next();
    if (work.immediate % 64 == 0) node.destroy(node.make_qp(IBV_QPT_RC));
  }
}

TEST_F(Process, SendersKilledAtAnyMomentLeaveTheReceiveQueueInOrder) {
  constexpr std::size_t slot_size = grh_size + 4096;
  constexpr std::size_t slots = 200;
  const unsigned seed = std::random_device()();
  SCOPED_TRACE("seed " + std::to_string(seed));
  std::minstd_rand random(seed);
  Node node(1);
  ibv_qp* to = node.make_ready_ud();
  for (std::size_t slot = 0; slot < slots; ++slot) node.receive(to, slot * slot_size, slot_size);
  const ibv_ah_attr address = node.address();
  std::size_t received = 0;
  const auto take_next = [&] {
    const ibv_wc completion = node.next();
    ASSERT_EQ(completion.wr_id, received++ % slots * slot_size);
    ASSERT_TRUE(node.holds(completion.wr_id + grh_size, completion.byte_len - grh_size, 1));
    std::memset(&node.buffer[completion.wr_id], 0, slot_size);
    ASSERT_EQ(node.receive(to, completion.wr_id, slot_size), 0);
  };
  for (int round = 0; round < 60 && !HasFailure(); ++round) {
    const Child sender(
        [&](const Child::Tell& tell) { send_until_killed(address, to->qp_num, tell); });
    // More than earlier senders can have left behind.
    for (std::size_t count = slots + 1 + random() % 50; count > 0 && !HasFailure(); --count)
      take_next();
  }
}

TEST_F(Process, AChildCannotUseItsParentsObjects) {
  Connection link;
  const Child child([&](const Child::Tell& tell) { tell(ibv_destroy_qp(link.to)); });
  EXPECT_EQ(child.told, std::uint64_t{EACCES});
  EXPECT_EQ(link.run({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_F(Process, CountersTellWhatWasDoneAndWhatACleanExitLeftAlive) {
  if (!on_fabric("")) return;
  static Connection* abandoned = nullptr;
  const pid_t child = fork();
  if (child == 0) {
    abandoned = new Connection();
    abandoned->run({.opcode = IBV_WR_RDMA_WRITE});
    abandoned->run({.opcode = IBV_WR_RDMA_READ,
                    .entries = {abandoned->a.entry(0, 9)},
                    .remote = abandoned->b.entry(0, 9)});
    std::exit(0);
  }
  waitpid(child, nullptr, 0);
  const std::pair<const char*, std::uint64_t> expected[] = {{"sends.rc", 2},
                                                            {"rdma.reads", 1},
                                                            {"rdma.writes", 1},
                                                            {"signalled", 2},
                                                            {"sent_bytes", 9},
                                                            {"qps_peak.rc", 2},
                                                            {"calls.post_send", 2},
                                                            {"process_max.qps_peak.rc", 2},
                                                            {"leaked.qp", 2},
                                                            {"live.qp", 0},
                                                            {"port_sends[\"soft0:1\"]", 2}};
  for (const auto& count : expected) EXPECT_EQ(counter(count.first), count.second) << count.first;
}

}  // namespace
}  // namespace rig
