// Nodes with several ports.
#include <fmt/core.h>

#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

constexpr const char* two_cards = "--hca a --hca b";

RailStatistics rail_of(Process& me, std::string_view port) {
  for (const RailStatistics& rail : me.endpoint().rails().rails) {
    if (rail.port == port) return rail;
  }
  throw std::runtime_error(fmt::format("{} is no rail", port));
}

/// Both sides exchange messages of this size until `done` holds on each.
void exchange_until(Process& me, std::size_t size, const std::function<bool()>& done) {
  const PeerId other = 1 - me.rank;
  await([&] {
    me.exchange(other, size);
    const bool is_done = done();
    Request& theirs = me.receive(other, 8);
    me.succeed(me.send(other, 8, is_done ? 1 : 0));
    return me.succeed(theirs).data == 1 && is_done;
  });
}

void await_stripes_on(Process& me, std::string_view port) {
  const std::uint64_t before = rail_of(me, port).read_bytes;
  exchange_until(me, mebibyte, [&] { return rail_of(me, port).read_bytes > before; });
}

/// Until rank 0's messages leave by `port`, on its best lane.
void await_traffic_on(Process& me, std::string_view port) {
  const std::uint64_t before = rail_of(me, port).sent.messages;
  exchange_until(me, 8, [&] { return me.rank != 0 || rail_of(me, port).sent.messages > before; });
  me.warm_up(1 - me.rank);
}

void stream_through_fault(Process& me, const std::string& action) {
  Request& large = me.receive(1 - me.rank, 4 * mebibyte);
  Request& sent = me.send(1 - me.rank, 4 * mebibyte, 5);
  me.stream(1 - me.rank, 140, [&] {
    if (me.rank == 0) soft_control(action);
  });
  me.succeed(large);
  me.succeed(sent);
  me.barrier();
  me.stream(1 - me.rank, 14);
}

void expect_stripes_of_two_to_one(Process& me) {
  me.join_pair();
  await_stripes_on(me, "b:1");
  const std::uint64_t on_a = rail_of(me, "a:1").read_bytes;
  const std::uint64_t on_b = rail_of(me, "b:1").read_bytes;
  me.exchange(1 - me.rank, 3 * mebibyte);
  EXPECT_EQ(rail_of(me, "a:1").read_bytes - on_a, 2 * mebibyte);
  EXPECT_EQ(rail_of(me, "b:1").read_bytes - on_b, mebibyte);
  EXPECT_EQ(job_log(), "");
}

TEST(Rails, LargeTransfersAreStripedInProportionToTheRates) {
  run({.lanes = connected_lanes, .fabric = "--hca a:rate=200 --hca b"},
      expect_stripes_of_two_to_one);
}

TEST(Rails, EachRailMayHaveItsOwnSubnet) {
  run({.lanes = connected_lanes, .fabric = "--hca a:rate=200 --hca b:subnet=1"},
      expect_stripes_of_two_to_one);
}

TEST(Rails, TheSecondIsOnAnotherCardAndTheRestStandBy) {
  run({.lanes = {"rc"}, .fabric = "--hca a:ports=2 --hca b"}, [](Process& me) {
    me.join_pair();
    await_stripes_on(me, "b:1");
    EXPECT_EQ(rail_of(me, "a:2").role, RailRole::standby);
    EXPECT_EQ(rail_of(me, "a:2").read_bytes, 0U);
  });
}

TEST(Rails, APortThatGoesDownIsLeftWithOneMessageAndTakenBack) {
  run({.lanes = network_lanes, .fabric = two_cards}, [](Process& me) {
    me.join_pair();
    if (me.lanes != "ud") await_stripes_on(me, "b:1");
    stream_through_fault(me, "port-down --node 0 --device a");
    await_traffic_on(me, "b:1");
    expect_one_notice({"warning", "port a:1 is down, so its traffic moves to b:1", "cable"});
    const RailMove move = me.endpoint().rails().moves.at(0);
    EXPECT_EQ(move.to, me.rank == 0 ? "b:1" : "a:1");
    EXPECT_EQ(move.cause, me.rank == 0 ? "port a:1 is down" : "a peer's port has failed");
    stream_through_fault(me, "port-up --node 0 --device a");
    await_traffic_on(me, "a:1");
    if (me.lanes != "ud") await_stripes_on(me, "b:1");
  });
}

TEST(Rails, AStripesPortMayFailWhileItIsRead) {
  run({.lanes = connected_lanes, .fabric = "--hca a --hca b --delay 2000"}, [](Process& me) {
    me.join_pair();
    await_stripes_on(me, "b:1");
    stream_through_fault(me, "port-down --node 1 --device b");
    stream_through_fault(me, "port-up --node 1 --device b");
    await_stripes_on(me, "b:1");
  });
}

void expect_three_to_fail_in_turn(Process& me) {
  me.settings.max_rails = 1;
  me.join_pair();
  EXPECT_EQ(rail_of(me, "c:1").role, RailRole::standby);
  stream_through_fault(me, "remove-device --node 0 --device a");
  await_traffic_on(me, "b:1");
  stream_through_fault(me, "port-down --node 0 --device b");
  await_traffic_on(me, "c:1");
  EXPECT_EQ(me.statistics().peers_failed, 0U);
}

TEST(Rails, StandbyPortsTakeOverFromARemovedDeviceAndThenFromEachOther) {
  run({.lanes = network_lanes, .fabric = "--hca a --hca b --hca c"}, expect_three_to_fail_in_turn);
}

TEST(Rails, StandbyPortsTakeOverWithASubnetEach) {
  run({.lanes = network_lanes, .fabric = "--link ib --hca a --hca b:subnet=1 --hca c:subnet=2"},
      expect_three_to_fail_in_turn);
}

TEST(Rails, AllFirstPortsMayFailAtOnceEvenBeforeFirstContact) {
  run({.lanes = network_lanes, .ranks = 3, .fabric = two_cards}, [](Process& me) {
    me.settings.max_rails = 1;
    me.join_pair();
    me.all_see("port-down --device a");
    for (PeerId other = 1; other < me.size; ++other) {
      if (me.rank == 0 || me.rank == other) me.stream(other - me.rank, 50);
    }
  });
}

TEST(Rails, APeerWhoseFirstPortHasFailedIsFoundByItsSecond) {
  run({.lanes = network_lanes, .fabric = two_cards}, [](Process& me) {
    me.settings.max_rails = 1;
    me.join();
    me.all_see("remove-device --node 1 --device a");
    me.succeed(me.rank == 0 ? me.send(1, mebibyte) : me.receive(any_peer, mebibyte));
  });
}

// On RoCE the software HCA shows no subnets, so each rank takes the port of its turn.
TEST(Rails, FirstPortsThatDoNotReachEachOtherAreGivenUpForOthers) {
  run({.lanes = network_lanes, .fabric = "--link roce --hca a --hca b:subnet=1"}, [](Process& me) {
    ::setenv("OMPI_COMM_WORLD_LOCAL_RANK", std::to_string(me.rank).c_str(), 1);
    me.join_pair();
    me.stream(1 - me.rank, 50);
    expect_one_notice({"does not answer on its best path", "switches"});
  });
}

TEST(Rails, ALonePortOf400GigabitsGetsASecondQueuePair) {
  run({.lanes = {"rc", default_lanes}, .fabric = "--hca a:rate=400"}, [](Process& me) {
    me.join_pair();
    exchange_until(me, mebibyte, [&] { return me.statistics().connections_opened == 2; });
    me.barrier();
    const std::uint64_t reads = fabric_counter(".rdma.reads");
    me.barrier();
    me.exchange(1 - me.rank, mebibyte);
    me.barrier();
    EXPECT_EQ(fabric_counter(".rdma.reads") - reads, 4U);
    me.barrier();
    stream_through_fault(me, "qp-error --node 1");
  });
}

}  // namespace
}  // namespace weft::faults
