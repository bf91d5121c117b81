// A device that reports errors, or goes away.
#include <fmt/core.h>

#include "tests/faults/job.hpp"
#include "tests/late_events.hpp"

namespace weft::faults {
namespace {

TEST(Device, AUdQueuePairInTheErrorStateIsRecovered) {
  run({.lanes = network_lanes}, [](Process& me) {
    for (int round = 0; round < 3; ++round) {
      me.join();
      me.stream(1 - me.rank, 200, [&] { soft_control("qp-error --qp-type ud"); });
    }
    await([] { return times_logged("was reset") != 0; });
    expect_one_notice({"datagram queue pair on soft0:1 failed", "weft doctor"});
  });
}

TEST(Device, RemovalOfTheOnlyDeviceFailsRemotePeersAndKeepsLocalOnes) {
  run({.lanes = network_lanes, .ranks = 4}, [](Process& me) {
    me.settings.peer_timeout = 2s;
    me.join_pair();
    Request* pending = me.rank < 2 ? &me.send(1 - me.rank, mebibyte) : nullptr;
    me.all_see("remove-device --node 0");
    if (me.rank == 0) {
      me.expect_failure(*pending, 1, {"no port is left", "port soft0:1", "kernel log"});
      me.expect_failure(me.send(3, 8), 3, {"no port is left", "weft doctor"});
    }
    if (me.rank == 1) me.expect_failure(*pending, 0, {"its own error message"});
    if (me.settings.lanes.shm && me.rank % 2 == 0) me.stream(2 - me.rank, 30);
  });
}

void expect_to_follow(Process& me, const std::string& action, std::string_view change) {
  me.join_pair();
  me.stream(1 - me.rank, 100, [&] { me.all_see(action + " --node 0"); });
  me.warm_up(1 - me.rank);
  expect_one_notice({"port soft0:1 has another address", change});
}

TEST(Device, PeersFollowAChangedLid) {
  run({.lanes = network_lanes, .fabric = "--link ib"},
      [](Process& me) { expect_to_follow(me, "change-lid", "its LID from 1 to 1025"); });
}

TEST(Device, PeersFollowAChangedRoceAddress) {
  run({.lanes = network_lanes, .fabric = "--link roce"},
      [](Process& me) { expect_to_follow(me, "change-gid", "from ::ffff:198.18.0.1 to"); });
}

TEST(Device, AChangedPkeyIsNamedAsTheCause) {
  run({.lanes = network_lanes, .fabric = "--link ib"}, [](Process& me) {
    me.settings.peer_timeout = 2s;
    me.join_pair();
    me.all_see("change-pkey --node 0");
    Request& lost = me.send(1 - me.rank, mebibyte);
    me.expect_failure(lost, 1 - me.rank,
                      {me.rank == 0 ? "pkey at index 0 from 0xffff" : "answered"});
  });
}

TEST(Device, ANewSubnetManagerOrSubnetPrefixGoesUnnoticed) {
  run({.lanes = network_lanes, .fabric = "--link ib"}, [](Process& me) {
    me.join_pair();
    for (const char* action : {"restart-manager", "change-gid"}) {
      me.stream(1 - me.rank, 60, [&] { soft_control(action); });
    }
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Device, RemovalIsNamedBeforeItsEventArrives) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.settings.peer_timeout = 2s;
    me.join_pair();
    me.all_see("--outage on");
    if (me.rank != 0) return;
    const test::LateEvents late;
    Request& pending = me.send(1, 8, 0, Flags::confirm);
    soft_control("remove-device --node 0");
    me.expect_failure(pending, 1, {"port soft0:1 has failed"});
    EXPECT_EQ(times_logged("cable") + times_logged("was reset"), 0U);
  });
}

TEST(Device, RemovalIsNamedAtFirstContactBeforeItsEventArrives) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.settings.peer_timeout = 2s;
    me.join();
    if (me.rank != 0) return;
    const test::LateEvents late;
    soft_control("remove-device --node 0");
    me.expect_failure(me.send(1, 8, 0, Flags::confirm), 1, {"port soft0:1 has failed"});
  });
}

}  // namespace
}  // namespace weft::faults
