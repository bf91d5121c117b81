// The HCA families that `weft soft --like` imitates.
#include <arpa/inet.h>
#include <fmt/core.h>

#include "tests/faults/job.hpp"
#include "weft/datagram.hpp"

namespace weft::faults {
namespace {

const LaneLists lanes_without_xrc = {"ud", "rc", default_lanes};

void expect_every_protocol(Process& me) {
  errno = ENOENT;  // Which once passed for a host without a device.
  me.join_pair();
  me.stream(1 - me.rank, 200);
  me.exchange(1 - me.rank, mebibyte);
  if (me.lanes != "ud") {
    EXPECT_GE(me.statistics().connections_opened, 1U);
    EXPECT_GE(me.statistics().zero_copy_bytes, mebibyte);
  }
  EXPECT_EQ(job_log(), "");
}

TEST(Families, ConnectxCarriesEveryProtocol) {
  run({.lanes = network_lanes, .fabric = "--like connectx"}, expect_every_protocol);
}

TEST(Families, BnxtCarriesEveryProtocolThoughItRefusesInlineDataWithoutACause) {
  run({.lanes = lanes_without_xrc, .fabric = "--like bnxt"}, expect_every_protocol);
}

TEST(Families, E810CarriesEveryProtocolWithoutASharedReceiveQueue) {
  run({.lanes = lanes_without_xrc, .fabric = "--like e810"}, expect_every_protocol);
}

TEST(Families, BnxtSaysThatItHasNoMulticast) {
  run({.lanes = {"ud"}, .fabric = "--like bnxt"}, [](Process&) {
    const auto joined = DatagramEndpoint::open().value().join({::inet_addr("239.192.0.1")});
    ASSERT_FALSE(joined);
    expect_mentions(joined.error().message, {"soft0:1 has no multicast", "FI_WEFT_BCAST=off"});
  });
}

TEST(Families, WithoutASharedQueuePeersBeyondTheBudgetStayOnUd) {
  run({.lanes = {"ud,rc"}, .ranks = 4, .fabric = "--like e810"}, [](Process& me) {
    me.settings.srq_size = me.settings.srq_max = 32;
    me.join();
    for (const PeerId other : {1, 2, 3}) {
      if (me.rank != 0 && me.rank != other) continue;
      const PeerId partner = me.rank == 0 ? other : 0;
      if (other < 3) me.warm_up(partner);
      // Only rank 0 asks for the third connection, so the refusal is its own.
      if (other == 3 && me.rank == 3) me.succeed(me.receive(0, mebibyte));
      if (other == 3 && me.rank == 0) me.succeed(me.send(3, mebibyte));
      me.stream(partner, 60);
    }
    if (me.rank != 0) return;
    EXPECT_EQ(me.statistics().connections_peak, 2U);
    expect_one_notice({"soft0 has no shared receive queues", "16 of the 32", "FI_WEFT_SRQ_MAX"});
  });
}

TEST(Families, WithoutASharedQueueClosedAndBrokenConnectionsPassTheirBuffersOn) {
  run({.lanes = {"ud,rc"}, .ranks = 4, .fabric = "--like e810"}, [](Process& me) {
    me.settings.srq_size = me.settings.srq_max = 16;
    me.settings.max_connections = 1;
    me.settings.idle_timeout = 20ms;
    me.join_pair();
    me.all_see(fmt::format("qp-error --qp-type rc --pid {}", me.seat(0).process.load()));
    if (me.rank < 2) me.stream(1 - me.rank, 30);
    me.barrier();
    for (const PeerId busy : {2, 3, 2}) {
      if (me.rank == 0 || me.rank == busy) {
        me.warm_up(busy - me.rank);
        me.stream(busy - me.rank, 100);
      }
      me.barrier();
    }
    if (me.rank == 0) {
      EXPECT_GE(me.statistics().connections_opened, 4U);
    }
  });
}

}  // namespace
}  // namespace weft::faults
