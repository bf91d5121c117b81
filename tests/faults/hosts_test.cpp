// Hosts that are set up oddly, or deny what Weft would like to use.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cerrno>
#include <thread>

#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

void expect_quiet_service(Process& me) {
  me.join();
  me.warm_up(1 - me.rank);
  me.stream(1 - me.rank, 30);
  EXPECT_EQ(job_log(), "");
}

TEST(Hosts, AnInfinibandPortNeedsNoIpAddress) {
  run({.lanes = network_lanes, .fabric = "--link ib --no-ip"}, expect_quiet_service);
}

TEST(Hosts, GidTablesMayDifferBetweenNodes) {
  run({.lanes = network_lanes, .fabric = "--link roce --gid-holes --routed"}, expect_quiet_service);
}

TEST(Hosts, TheDefaultPkeyMayBeMissing) {
  run({.lanes = network_lanes, .fabric = "--link ib --no-default-pkey"}, expect_quiet_service);
}

TEST(Hosts, TheFirstPortMayBeDown) {
  run({.lanes = network_lanes, .fabric = "--first-port-down"}, [](Process& me) {
    expect_quiet_service(me);
    EXPECT_EQ(me.statistics().port, "soft0:2");
  });
}

/// The software fabric has its own limit, set when it starts.
void limit_locked_memory(rlim_t size) {
  const rlimit limit{size, size};
  if (!on_host_device()) return;
  ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

TEST(Hosts, EverySizeRunsWithAMemlockOf8MiB) {
  run({.lanes = network_lanes, .fabric = "--memlock 8MiB"}, [](Process& me) {
    limit_locked_memory(8 * mebibyte);
    me.join();
    me.warm_up(1 - me.rank);
    for (std::size_t size = 1; size < mebibyte; size *= 8) me.exchange(1 - me.rank, size);
    me.exchange(1 - me.rank, 9 * mebibyte);
    if (me.lanes != "ud") expect_one_notice({"copied instead", "`ulimit -l` is 8192 KiB"});
  });
}

/// With shm the endpoint opens, and the error comes with the first peer on another node.
void expect_locked_memory_error(Process& me, std::string_view limit) {
  const std::initializer_list<std::string_view> texts = {"`ulimit -l`", limit,
                                                         "KiB of locked memory are needed"};
  if (!me.settings.lanes.shm) {
    const Result<> opened = me.open();
    ASSERT_FALSE(opened);
    EXPECT_EQ(opened.error().status, Status::no_resources);
    return expect_mentions(opened.error().message, texts);
  }
  me.join();
  expect_one_notice({"only peers on this node can be reached", "`ulimit -l`"});
  if (me.rank == 0) me.expect_failure(me.send(1, 8), 1, texts);
  if (me.rank != 1) me.stream(2 - me.rank, 30);
}

TEST(Hosts, AMemlockOf64KiBGivesOneErrorWithTheLimitAndTheNeed) {
  run({.lanes = network_lanes, .ranks = 3, .fabric = "--memlock 64KiB"}, [](Process& me) {
    limit_locked_memory(64 * kibibyte);
    expect_locked_memory_error(me, "is 64 KiB");
  });
}

TEST(Hosts, FailingEveryRegistrationGivesOneError) {
  run({.lanes = network_lanes, .ranks = 3, .fabric = "--fail-registration on"},
      [](Process& me) { expect_locked_memory_error(me, "is unlimited"); });
}

TEST(Hosts, TrafficGoesOnWhenRegistrationsStartToFail) {
  run({.lanes = network_lanes, .ranks = 4}, [](Process& me) {
    me.join();
    me.all_see("--fail-registration on");
    for (const PeerId step : {1, 2, 3}) {
      me.warm_up(me.rank ^ step);
      me.stream(me.rank ^ step, 200);
    }
    me.barrier();
    expect_one_notice({"going on with only", "`ulimit -l`"});
  });
}

/// As a container's seccomp profile does, for this process.
void deny(std::initializer_list<std::uint32_t> calls) {
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const std::uint32_t call : calls) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program),
            0);
}

void exchange_large(Process& me) {
  me.warm_up(1 - me.rank);
  for (int i = 0; i < 4; ++i) me.exchange(1 - me.rank, mebibyte);
  me.barrier();
}

TEST(Hosts, DeniedProcessVmFallsBackAndSaysSoOnce) {
  run({.lanes = {"shm"}}, [](Process& me) {
    deny({SYS_process_vm_readv, SYS_process_vm_writev});
    me.settings.single_copy_cost = 0;
    me.join();
    exchange_large(me);
    EXPECT_EQ(me.statistics().zero_copy_bytes, 0U);
    expect_one_notice({"process_vm_readv is denied", "ptrace_scope", "FI_WEFT_SINGLE_COPY"});
  });
}

TEST(Hosts, ProcessVmThatIsDeniedOnlyLaterFallsBackAndSaysSoOnce) {
  run({.lanes = {"shm"}}, [](Process& me) {
    me.settings.single_copy_cost = 0;
    me.join();
    exchange_large(me);
    deny({SYS_process_vm_readv, SYS_process_vm_writev});
    exchange_large(me);
    expect_one_notice({"copied twice", "FI_WEFT_SINGLE_COPY"});
  });
}

TEST(Hosts, DeniedUserfaultfdFallsBackAndSaysSoOnce) {
  run({.lanes = connected_lanes}, [](Process& me) {
    deny({SYS_userfaultfd});
    me.join();
    me.warm_up(1 - me.rank);
    for (int i = 0; i < 20; ++i) me.exchange(1 - me.rank, 255 * kibibyte);
    EXPECT_EQ(me.statistics().zero_copy_bytes, 0U);
    exchange_large(me);
    EXPECT_GT(me.statistics().zero_copy_bytes, 0U);
    expect_one_notice({"register their buffers every time", "userfaultfd", "seccomp"});
  });
}

TEST(Hosts, DeniedMembarrierFallsBackAndSaysSoOnce) {
  run({}, [](Process& me) {
    if (me.rank == 0) deny({SYS_membarrier});
    me.settings.peer_timeout = 2s;
    me.join();
    me.warm_up(1 - me.rank);
    if (me.rank == 1) deny({SYS_membarrier});
    if (me.rank == 1) std::this_thread::sleep_for(2500ms);
    exchange_large(me);
    expect_one_notice({"membarrier is denied", "seccomp"});
  });
}

TEST(Hosts, DeniedSharedMemoryFallsBackToTheHcaAndSaysSoOnce) {
  run({.lanes = {default_lanes}, .ranks = 3}, [](Process& me) {
    me.join();
    deny({SYS_memfd_create});
    me.join();
    if (me.rank != 1) me.stream(2 - me.rank, 30);
    EXPECT_EQ(me.statistics().lane(Lane::shm).messages, 0U);
    expect_one_notice({"reached through the HCA", "memfd_create"});
  });
}

// Either rank may be the one that cannot take the other's segment.
TEST(Hosts, RunningOutOfDescriptorsFallsBackToTheHcaOrGivesTheRemedy) {
  run({.lanes = {default_lanes}, .ranks = 3}, [](Process& me) {
    for (const PeerId starved : {0, 2}) {
      me.join();
      rlimit before{};
      ::getrlimit(RLIMIT_NOFILE, &before);
      const rlimit none{0, before.rlim_max};
      if (me.rank == starved) ::setrlimit(RLIMIT_NOFILE, &none);
      me.barrier();
      if (me.rank == 0 && me.finish(me.send(2, 8, 0, Flags::confirm)).status != Status::ok) {
        EXPECT_EQ(starved, 2U);
        expect_mentions(me.endpoint().failure(2), {"`ulimit -n`"});
      }
      me.barrier();
      expect_mentions(job_log(), {"`ulimit -n`"});
      ::setrlimit(RLIMIT_NOFILE, &before);
    }
  });
}

}  // namespace
}  // namespace weft::faults
