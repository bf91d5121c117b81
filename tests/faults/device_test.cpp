// A device that reports errors, or goes away.
#include <fmt/core.h>

#include "core/base/service_thread.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

TEST(Device, AUdQueuePairInTheErrorStateIsRecovered) {
  run({.lanes = network_lanes}, [](Process& me) {
    for (int round = 0; round < 3; ++round) {
      me.join();
      me.stream(1 - me.rank, 200, [&] { control("qp-error --qp-type ud"); });
    }
    await([] { return times_logged("was reset") != 0; });
    expect_one_notice({"datagram queue pair on soft0:1 failed", "weft doctor"});
  });
}

TEST(Device, AnRcQueuePairErrorFailsOnlyItsPeerAndBothSidesHear) {
  run({.lanes = {"rc", "ud,rc"}, .ranks = 3}, [](Process& me) {
    me.join_pair();
    if (me.rank != 1) me.warm_up(2 - me.rank);
    me.all_see(fmt::format("qp-error --qp-type rc --pid {}", me.seat(1).process.load()));
    if (me.rank == 1) return me.expect_failure(me.receive(0, 8), 0, {"soft0:1", "kernel log"});
    if (me.rank == 0) me.expect_failure(me.receive(1, 8), 1, {"its own error message"});
    me.stream(2 - me.rank, 30);
  });
}

/// Strikes rank 0 with `action`. It keeps its peers on the same node.
void expect_port_failure(Process& me, const std::string& action) {
  me.settings.peer_timeout = 2s;
  me.join_pair();
  Request* pending = me.rank < 2 ? &me.send(1 - me.rank, mebibyte) : nullptr;
  me.all_see(action);
  if (me.rank == 0) {
    // The connection may break before the port is known to have failed.
    me.expect_failure(*pending, 1, {"soft0:1", "kernel log"});
    me.expect_failure(me.send(3, 8), 3, {"port soft0:1 has failed", "kernel log", "weft doctor"});
  }
  if (me.rank == 1) me.expect_failure(*pending, 0, {"its own error message"});
  if (me.settings.lanes.shm && me.rank % 2 == 0) me.stream(2 - me.rank, 30);
}

TEST(Device, ACompletionQueueErrorFailsRemotePeersAndKeepsLocalOnes) {
  run({.lanes = network_lanes, .ranks = 4},
      [](Process& me) { expect_port_failure(me, "cq-error --node 0"); });
}

TEST(Device, DeviceRemovalFailsRemotePeersAndKeepsLocalOnes) {
  run({.lanes = network_lanes, .ranks = 4},
      [](Process& me) { expect_port_failure(me, "remove-device --node 0"); });
}

/// Rank 0 must name the change, whether or not its peer has been silent first.
void expect_address_change(Process& me, const std::string& action, std::string_view cause) {
  me.settings.peer_timeout = 2s;
  me.join_pair();
  me.all_see(action + " --node 0");
  const Status status = me.finish(me.send(1 - me.rank, mebibyte)).status;
  EXPECT_NE(status, Status::ok);
  if (me.rank == 0) expect_mentions(job_log(), {"port soft0:1 has failed", cause, "the job again"});
}

TEST(Device, AChangedLidIsNamedAsTheCause) {
  run({.lanes = network_lanes, .fabric = "--link ib"},
      [](Process& me) { expect_address_change(me, "change-lid", "its LID from 1 to 1025"); });
}

TEST(Device, AChangedPkeyIsNamedAsTheCause) {
  run({.lanes = network_lanes, .fabric = "--link ib"},
      [](Process& me) { expect_address_change(me, "change-pkey", "pkey at index 0 from 0xffff"); });
}

TEST(Device, AChangedRoceAddressIsNamedAsTheCause) {
  run({.lanes = network_lanes, .fabric = "--link roce"},
      [](Process& me) { expect_address_change(me, "change-gid", "from ::ffff:198.18.0.1 to"); });
}

TEST(Device, ANewSubnetManagerOrSubnetPrefixGoesUnnoticed) {
  run({.lanes = network_lanes, .fabric = "--link ib"}, [](Process& me) {
    me.join_pair();
    for (const char* action : {"restart-manager", "change-gid"}) {
      me.stream(1 - me.rank, 60, [&] { control(action); });
    }
    EXPECT_EQ(job_log(), "");
  });
}

/// Keeps the service thread busy, and with it the device's events from arriving, while it lives.
class LateEvents {
 public:
  LateEvents() {
    watch_.wake_at(Clock::now());
    await([&] { return holding_.load(); });
  }
  ~LateEvents() { holding_ = false; }

 private:
  void hold() {
    holding_ = true;
    await([&] { return !holding_; });
  }

  std::atomic<bool> holding_{false};
  service::Watch watch_{-1, [this] { hold(); }};
};

/// Strikes rank 0 with `action` while a send is on its way.
void expect_diagnosis_without_event(Process& me, const char* action,
                                    std::initializer_list<std::string_view> texts) {
  me.settings.peer_timeout = 2s;
  me.join_pair();
  me.all_see("--outage on");
  if (me.rank != 0) return;
  const LateEvents late;
  Request& pending = me.send(1, 8, 0, Flags::confirm);
  control(action);
  me.expect_failure(pending, 1, texts);
}

TEST(Device, RemovalIsNamedBeforeItsEventArrives) {
  run({.lanes = network_lanes}, [](Process& me) {
    expect_diagnosis_without_event(me, "remove-device --node 0", {"port soft0:1 has failed"});
    EXPECT_EQ(times_logged("cable") + times_logged("trying again"), 0U);
  });
}

TEST(Device, RemovalIsNamedAtFirstContactBeforeItsEventArrives) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.settings.peer_timeout = 2s;
    me.join();
    if (me.rank != 0) return;
    const LateEvents late;
    control("remove-device --node 0");
    me.expect_failure(me.send(1, 8, 0, Flags::confirm), 1, {"port soft0:1 has failed"});
  });
}

TEST(Device, AQueuePairErrorIsNotBlamedOnThePeerBeforeItsEventArrives) {
  run({.lanes = connected_lanes}, [](Process& me) {
    expect_diagnosis_without_event(me, "qp-error --node 0", {"soft0:1", "kernel log"});
  });
}

}  // namespace
}  // namespace weft::faults
