#include "tests/softhca/rig.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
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
  EXPECT_EQ(fabric_counter(".leaked.total"), 0U);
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
  for (int round = 0; round < 25 && !HasFailure(); ++round) {
    const Child sender(
        [&](const Child::Tell& tell) { send_until_killed(address, to->qp_num, tell); });
    // More than earlier senders can have left behind.
    for (std::size_t count = slots + 1 + random() % 50; count > 0 && !HasFailure(); --count)
      take_next();
  }
}

/// Lets a child execute a send one instruction at a time, and kills it after `steps`, or as soon
/// as `enough` says so. Returns the steps taken, or -1 if tracing is denied.
int kill_in_a_send(const Datagrams& link, int steps, const std::function<bool()>& enough) {
  const ibv_ah_attr address = link.b.address();
  const pid_t child = fork();
  if (child == 0) {
    Node node(0);
    ibv_qp* from = node.make_ready_ud();
    ibv_sge entry = node.entry(0, 200);
    ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {node.make_ah(address), link.to->qp_num, qkey};
    ibv_send_wr* bad = nullptr;
    node.fill(0, 200, 1);
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 && raise(SIGSTOP) == 0) {
      ibv_post_send(from, &request, &bad);
    }
    _exit(0);
  }
  int status = 0;
  int taken = 0;
  for (; waitpid(child, &status, 0) == child && WIFSTOPPED(status); ++taken) {
    if (taken < steps && !enough()) {
      ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr);
    } else {
      kill(child, SIGKILL);
    }
  }
  return taken - 1;
}

TEST_F(Process, ADeliveryCutShortAtAnyInstructionHappensWhollyOrNotAtAll) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "single steps through the sanitizer take too long";
#endif
  Datagrams link;
  for (std::size_t slot = 0; slot < 1000; ++slot) link.b.receive(link.to, slot * 1000, 1000);
  const int visible_at = kill_in_a_send(link, 100'000, [&] { return !link.b.idle(); });
  if (visible_at < 0) GTEST_SKIP() << "ptrace is denied";
  std::uint64_t next_id = 1000;
  for (int steps = visible_at - 32; steps < visible_at + 8; ++steps) {
    SCOPED_TRACE(steps - visible_at);
    kill_in_a_send(link, steps, [] { return false; });
    link.a.fill(0, 300, 2);
    ASSERT_EQ(link.run(link.work(300)), IBV_WC_SUCCESS);
    for (bool own = false; !own; next_id += 1000) {
      const ibv_wc received = link.b.next();
      own = received.byte_len == grh_size + 300;
      ASSERT_EQ(received.wr_id, next_id);
      ASSERT_TRUE(link.b.holds(next_id + grh_size, own ? 300 : 200, own ? 2 : 1));
    }
  }
}

/// From here on, the calling thread dies of any system call but these.
bool forbid_system_calls_but(std::initializer_list<unsigned> allowed) {
  std::vector<sock_filter> rules = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned number : allowed) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog filter{static_cast<unsigned short>(rules.size()), rules.data()};
  const rlimit no_core{};
  return setrlimit(RLIMIT_CORE, &no_core) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_F(Process, SmallSendsMakeNoSystemCall) {
  const Child child([](const Child::Tell& tell) {
    Connection link;
    const auto exchange = [&](std::size_t size) {
      return link.b.receive(link.to, 0, size) == 0 &&
             link.run({.entries = {link.a.entry(0, size)}}) == IBV_WC_SUCCESS &&
             link.b.next().byte_len == size;
    };
    // The test itself allocates and reads the clock, and may meet the starting engine at a lock.
    bool sound =
        forbid_system_calls_but({SYS_write, SYS_brk, SYS_mmap, SYS_clock_gettime, SYS_futex});
    for (int round = 0; round < 200; ++round) sound = sound && exchange(8) && exchange(16384);
    tell(sound);
    _exit(0);
  });
  EXPECT_EQ(child.told, 1U);
}

constexpr int crowd_size = 128;

struct Crowd {
  pthread_barrier_t barrier;
  std::uint16_t lids[crowd_size];
  std::uint32_t numbers[crowd_size][crowd_size];
};

bool exchange_with_all(Crowd& crowd, int rank) {
  Node node(rank / 4);
  ibv_srq* shared = node.make_srq(crowd_size);
  std::vector<ibv_qp*> connections;
  crowd.lids[rank] = node.address().dlid;
  for (int peer = 0; peer < crowd_size; ++peer) {
    connections.push_back(node.make_qp(IBV_QPT_RC, {.srq = shared}));
    crowd.numbers[rank][peer] = connections[peer]->qp_num;
    node.receive(shared, peer * 1000, 1000);
  }
  pthread_barrier_wait(&crowd.barrier);
  for (int peer = 0; peer < crowd_size; ++peer) {
    bring_up(connections[peer], attributes_towards({.dlid = crowd.lids[peer], .port_num = 1},
                                                   crowd.numbers[peer][rank]));
  }
  pthread_barrier_wait(&crowd.barrier);
  node.fill(500'000, 1000, rank);
  for (ibv_qp* connection : connections) {
    post(connection, {IBV_WR_SEND_WITH_IMM,
                      0,
                      {node.entry(500'000, 1000)},
                      0,
                      static_cast<std::uint32_t>(rank)});
  }
  pthread_barrier_wait(&crowd.barrier);
  for (int count = 0; count < crowd_size; ++count) {
    const ibv_wc received = node.next();
    if (received.qp_num != crowd.numbers[rank][received.imm_data]) return false;
    if (!node.holds(received.wr_id, 1000, static_cast<int>(received.imm_data))) return false;
  }
  return !testing::Test::HasFailure();
}

TEST_F(Process, OneHundredAndTwentyEightOnThirtyTwoNodesConnectAllToAll) {
  if (!on_fabric("", 32)) return;
  auto& crowd = *static_cast<Crowd*>(
      mmap(nullptr, sizeof(Crowd), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t across_processes;
  pthread_barrierattr_init(&across_processes);
  pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&crowd.barrier, &across_processes, crowd_size);
  for (int rank = 0; rank < crowd_size; ++rank) {
    if (fork() != 0) continue;
    alarm(240);
    _exit(exchange_with_all(crowd, rank) ? 0 : 1);
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  EXPECT_EQ(fabric_counter(".qps_peak.rc"), std::uint64_t{crowd_size} * crowd_size);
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
  const std::pair<std::string, std::uint64_t> expected[] = {{"sends.rc", 2},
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
  for (const auto& count : expected)
    EXPECT_EQ(fabric_counter("." + count.first), count.second) << count.first;
}

}  // namespace
}  // namespace rig
