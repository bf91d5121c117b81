// First contact, and running out of what connections need.
#include <thread>

#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

void talk_to_all(Process& me, std::size_t size) {
  std::vector<Request*> requests;
  for (PeerId other = 0; other < me.size; ++other) {
    if (other == me.rank) continue;
    requests.insert(requests.end(), {&me.receive(other, size), &me.send(other, size, me.rank)});
  }
  for (Request* request : requests) me.succeed(*request);
}

TEST(Connecting, EveryRankContactsEveryOtherAtOnceWhileRepliesAreLateOrLost) {
  run({.ranks = 8, .fabric = "--loss 0.2 --reorder 0.2 --duplicate 0.05 --delay 500"},
      [](Process& me) {
        me.settings.connect_after = 1;
        me.join();
        for (const std::size_t size : {8, 40'000, 8}) talk_to_all(me, size);
        me.barrier();
        const Statistics statistics = me.statistics();
        EXPECT_LE(statistics.connections_peak, me.size - 1);
        EXPECT_LE(statistics.connections_opened, 2 * (me.size - 1));
        // Each peer is sent about 50 packets, of which a fifth are lost.
        EXPECT_LE(statistics.retransmits, 50 * me.size);
        EXPECT_EQ(job_log(), "");
      });
}

TEST(Connecting, CrossingRequestsEndInOneConnectionAndARestartGetsANewOne) {
  run({.lanes = {"rc", "ud,rc"}, .fabric = "--reorder 0.5 --delay 300"}, [](Process& me) {
    const PeerId other = 1 - me.rank;
    me.settings.connect_after = 1;
    for (int crossing = 0; crossing < 5; ++crossing) {
      me.join();
      me.warm_up(other);
      EXPECT_EQ(me.statistics().connections_opened, 1U);
    }
    me.barrier();
    if (me.rank == 1) {
      ASSERT_TRUE(me.open());
      me.addresses().insert(me.seat(0).address).value();
      me.seat(1).address = me.endpoint().address();
    }
    me.barrier();
    if (me.rank == 0) {
      ASSERT_TRUE(me.addresses().remove(1));
      EXPECT_EQ(me.addresses().insert(me.seat(1).address).value(), 1U);
    }
    me.warm_up(other);
    me.stream(other, 30);
    EXPECT_EQ(me.statistics().connections_opened, me.rank == 0 ? 2U : 1U);
  });
}

TEST(Connecting, ThreadsThatRaceToFirstContactShareOneConnection) {
  run({}, [](Process& me) {
    constexpr std::uint64_t thread_count = 4;
    constexpr std::uint64_t each = 50;
    me.thread_safe = true;
    me.join();
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (std::uint64_t tag = 0; tag < thread_count; ++tag) {
      threads.emplace_back([&me, tag] {
        for (std::uint64_t i = 0; i < each; ++i) {
          await([&] { return me.endpoint().inject(1 - me.rank, "", 0, tag, i) == Status::ok; });
        }
      });
    }
    for (std::uint64_t i = 0; i < thread_count * each; ++i) {
      Request request;
      me.endpoint().receive(
          {1 - me.rank, {}, i / each, 0, &request, Flags::report | Flags::tagged});
      EXPECT_EQ(me.succeed(request).data, i % each);
    }
    threads.clear();
    me.warm_up(1 - me.rank);
    const bool connects = me.settings.lanes.rc || me.settings.lanes.xrc;
    EXPECT_EQ(me.statistics().connections_peak, connects ? 1U : 0U);
  });
}

TEST(Connecting, ItNeedsNoCallFromEitherApplication) {
  run({.fabric = "--loss 0.1"}, [](Process& me) {
    Counter delivered;
    me.join();
    me.endpoint().set_counter(me.rank == 0 ? Operation::send : Operation::receive, &delivered);
    Request& request = me.rank == 0 ? me.send(1, mebibyte) : me.receive(0, mebibyte);
    await([&] { return delivered.succeeded == 1; });
    me.succeed(request);
    me.barrier();
    me.close();
  });
}

TEST(Connecting, ARankAtItsLimitClosesAnIdleConnectionBeforeItOpensAnother) {
  run({.lanes = {"ud,rc"}, .ranks = 3, .fabric = "--loss 0.2 --reorder 0.1"}, [](Process& me) {
    me.settings.connect_after = 2;
    me.settings.idle_timeout = 8ms;
    if (me.rank == 0) me.settings.max_connections = 1;
    me.join();
    for (const PeerId busy : {1, 2, 1, 2}) {
      if (me.rank == 0) me.warm_up(busy);
      if (me.rank == busy) me.warm_up(0);
      me.barrier();
    }
    if (me.rank != 0) return;
    EXPECT_EQ(me.statistics().connections_peak, 1U);
    EXPECT_GE(me.statistics().connections_closed, 3U);
  });
}

TEST(Connecting, ADeviceOutOfQueuePairsLeavesPeersOnUdAndSaysSoOnce) {
  run({.lanes = {"ud,rc", "ud,xrc"}, .ranks = 4, .fabric = "--max-qps 1"}, [](Process& me) {
    me.settings.idle_timeout = 20ms;
    me.join();
    for (int round = 0; round < 40; ++round) talk_to_all(me, round % 4 == 0 ? 40'000 : 8);
    me.barrier();
    EXPECT_EQ(me.statistics().connections_opened, 0U);
    expect_one_notice({"some peers stay on the ud lane", "soft0", "no room for another",
                       "FI_WEFT_MAX_CONNECTIONS"});
    EXPECT_EQ(times_logged("locked memory"), 0U);
  });
}

TEST(Connecting, ADeviceOutOfQueuePairsWithoutTheUdLaneGivesTheRemedy) {
  run({.lanes = {"rc", "xrc"}, .fabric = "--max-qps 1"}, [](Process& me) {
    me.join();
    if (me.rank == 0) me.expect_failure(me.send(1, 8), 1, {"add ud to FI_WEFT_LANES"});
  });
}

TEST(Connecting, PutOrGetMayBeTheFirstOperation) {
  run({}, [](Process& me) {
    for (const std::size_t size : {8UL, mebibyte}) {
      Bytes window = pattern(size, 1);
      const RegionKey key = me.regions.expose({window.data(), size, true, true, 0, size}).value();
      me.join();
      if (me.rank == 0) {
        Request& read = me.read(1, {0, size, key});
        me.poll_until([&] { return read.outcome.has_value(); });
        EXPECT_TRUE(read.bytes == window);
        me.succeed(read);
      }
      me.join();
      if (me.rank == 0) me.succeed(me.write(1, {0, size, key}, 2));
      me.barrier();
      ASSERT_TRUE(me.regions.withdraw(key));
      EXPECT_TRUE(window == pattern(size, me.rank + 1));
    }
  });
}

TEST(Connecting, ManySendToOneWithATinySrq) {
  run({.lanes = connected_lanes, .ranks = 7}, [](Process& me) {
    me.settings.srq_size = me.settings.srq_max = 2;
    me.join();
    flood_rank_0(me, 150, 3000);
    EXPECT_EQ(me.statistics().srq_growths, 0U);
  });
}

TEST(Connecting, ATinySrqGrowsWhenTheDeviceReportsItsLimit) {
  run({.lanes = {"rc", "xrc"}, .ranks = 7}, [](Process& me) {
    me.settings.srq_size = 2;
    me.join();
    flood_rank_0(me, 150, 3000);
    if (me.rank == 0) me.poll_until([&] { return me.statistics().srq_growths > 0; });
  });
}

}  // namespace
}  // namespace weft::faults
