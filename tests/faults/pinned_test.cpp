// Pinned regions whose owners or users stop, and whose connections and ports fail.
#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "tests/faults/duet.hpp"

namespace weft::faults {
namespace {

constexpr RegionKey pinned_key = 9;
constexpr std::size_t pinned_size = mebibyte;
const LaneLists direct_lanes = {"shm", "rc", "xrc", default_lanes};

void expose_pinned(Talker& owner, Bytes& memory) {
  owner.regions.expose({memory.data(), memory.size(), true, true, 0, pinned_key}).value();
  ASSERT_TRUE(owner.regions.pin(pinned_key));
}

void write_and_read_back(Talker& me, PeerId owner, RemoteRange range, std::uint64_t seed) {
  me.succeed(me.write(owner, range, seed, Flags::unordered));
  Request& read = me.read(owner, range, Flags::unordered);
  me.poll_until([&] { return read.outcome.has_value(); });
  EXPECT_TRUE(read.bytes == pattern(range.size, seed)) << range.size << " bytes";
  me.succeed(read);
}

/// Until this side writes by itself. A checked write of this size is sent in packets.
void await_grant(Talker& me, PeerId owner, RegionKey key = pinned_key) {
  await([&] {
    const std::uint64_t before = me.statistics().zero_copy_bytes;
    me.succeed(me.write(owner, {0, 5000, key}, 0));
    return me.statistics().zero_copy_bytes != before;
  });
}

/// A process that stops inside the software HCA holds up the others, so it must be idle first.
void stop_self_for(Process& me, PeerId victim, const std::function<void()>& others_work) {
  me.barrier();
  if (me.rank == victim) {
    me.poll_for(100ms);
    ::raise(SIGSTOP);
  } else {
    me.poll_until([&] { return me.seat(victim).stopped.load(); });
    others_work();
    me.resume(victim);
  }
  me.barrier();
}

TEST(Pinned, AStoppedOwnerIsWrittenAndRead) {
  run({.lanes = direct_lanes}, [](Process& me) {
    Bytes memory(pinned_size);
    expose_pinned(me, memory);
    me.join_pair();
    if (me.rank == 0) await_grant(me, 1);
    stop_self_for(me, 1, [&] {
      for (const std::size_t size : {1, 200, 300, 4096, 8193, 100'000, 1'000'000}) {
        write_and_read_back(me, 1, {3, size, pinned_key}, size);
      }
    });
    if (me.rank == 1) {
      EXPECT_TRUE(std::ranges::equal(std::span(memory).subspan(3, 1'000'000),
                                     pattern(1'000'000, 1'000'000)));
    }
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
    EXPECT_EQ(me.endpoint().rails().broken_connections, 0U);
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Pinned, OnlyTheirMemoryKeepsTheOrderOfWrites) {
  run({.lanes = {"rc"}}, [](Process& me) {
    Bytes memory(pinned_size);
    expose_pinned(me, memory);
    me.join_pair();
    me.exchange(1 - me.rank, mebibyte);
    me.barrier();
    EXPECT_EQ(fabric_counter(".ordered_regions"), 0U);
    me.barrier();
    if (me.rank == 0) await_grant(me, 1);
    me.barrier();
    EXPECT_EQ(fabric_counter(".ordered_regions"), 1U);
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
  });
}

TEST(Pinned, AStoppedUserNeitherHoldsUpAWithdrawalNorWritesAfterIt) {
  run({.lanes = direct_lanes}, [](Process& me) {
    Bytes memory(pinned_size);
    Bytes successor(pinned_size);
    expose_pinned(me, memory);
    me.join_pair();
    if (me.rank == 0) await_grant(me, 1);
    stop_self_for(me, 0, [&] {
      EXPECT_TRUE(me.regions.withdraw(pinned_key));
      std::ranges::fill(memory, 0);
      expose_pinned(me, successor);
    });
    if (me.rank == 0) write_and_read_back(me, 1, {0, pinned_size, pinned_key}, 7);
    me.barrier();
    if (me.rank == 1) {
      EXPECT_TRUE(memory == Bytes(pinned_size) && successor == pattern(pinned_size, 7));
      if (me.lanes != "shm") expect_one_notice({"did not let go of a window", "peer 0", "stopped"});
    }
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
  });
}

/// Overlapping writes and reads, which must act as if one followed the other.
void expect_order(Duet& duet, std::uint64_t seed, const std::function<void()>& disturb) {
  const RemoteRange range{0, 3000, replay_key};
  std::vector<Request*> writes = {&duet.a.write(0, {5000, 200'000, replay_key}, seed)};
  for (std::uint64_t i = 0; i < 3; ++i) writes.push_back(&duet.a.write(0, range, seed + i));
  disturb();
  Request& read = duet.a.read(0, range);
  writes.push_back(&duet.a.write(0, range, seed + 3));
  duet.a.poll_until([&] { return duet.b.poll(), read.outcome.has_value(); });
  EXPECT_TRUE(read.bytes == pattern(range.size, seed + 2));
  duet.a.succeed(read);
  for (Request* write : writes) duet.succeed(duet.a, *write);
  EXPECT_TRUE(std::ranges::equal(std::span(duet.window).first(3000), pattern(3000, seed + 3)));
  EXPECT_TRUE(
      std::ranges::equal(std::span(duet.window).subspan(5000, 200'000), pattern(200'000, seed)));
}

TEST(Pinned, AccessesOutlastABrokenConnectionAndKeepTheirOrder) {
  run({.lanes = {"rc", "xrc", "ud,rc"}, .ranks = 1, .fabric = "--link ib"}, [](Process& me) {
    Duet duet(me);
    ASSERT_TRUE(duet.b.regions.pin(replay_key));
    for (std::uint64_t round = 0; round < 4; ++round) {
      duet.connect();
      await_grant(duet.a, 0, replay_key);
      const std::uint64_t broken = duet.a.endpoint().rails().broken_connections;
      soft_control("--outage on");
      expect_order(duet, 10 * round, [&] {
        soft_control("qp-error");
        if (round % 2 == 1) duet.a.poll_for(1ms);
        soft_control("--outage off");
      });
      EXPECT_GT(duet.a.endpoint().rails().broken_connections, broken);
    }
    EXPECT_EQ(duet.a.statistics().peers_failed + duet.b.statistics().peers_failed, 0U);
  });
}

TEST(Pinned, WritesUseBothRailsAndOutlastEither) {
  run({.lanes = connected_lanes, .fabric = "--link ib --hca a --hca b"}, [](Process& me) {
    Bytes memory(pinned_size);
    expose_pinned(me, memory);
    me.join_pair();
    std::uint64_t seed = 0;
    const auto await_writes_on_both = [&] {
      const RailReport before = me.endpoint().rails();
      await([&] {
        write_and_read_back(me, 1, {0, pinned_size, pinned_key}, ++seed);
        const RailReport after = me.endpoint().rails();
        const auto has_grown = [&](int rail) {
          return after.rails[rail].read_bytes > before.rails[rail].read_bytes;
        };
        return has_grown(0) && has_grown(1);
      });
    };
    for (const char* port : {"--node 1 --device b", "--node 0 --device a"}) {
      if (me.rank != 0) break;
      await_grant(me, 1);
      await_writes_on_both();
      soft_control("--outage on");
      Request& write = me.write(1, {0, pinned_size, pinned_key}, ++seed);
      soft_control(fmt::format("port-down {}", port));
      soft_control("--outage off");
      me.succeed(write);
      Request& read = me.read(1, {0, pinned_size, pinned_key});
      me.poll_until([&] { return read.outcome.has_value(); });
      EXPECT_TRUE(read.bytes == pattern(pinned_size, seed));
      me.succeed(read);
      await_grant(me, 1);
      soft_control(fmt::format("port-up {}", port));
    }
    me.barrier();
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
  });
}

TEST(Pinned, WhatCannotBePinnedIsStillServedWithOneMessage) {
  run({.lanes = connected_lanes, .fabric = "--memlock 8MiB"}, [](Process& me) {
    Bytes memory(16 * mebibyte);
    expose_pinned(me, memory);
    me.join_pair();
    for (const std::size_t size : {8, 8, 100'000, 1'000'000}) {
      if (me.rank == 0) write_and_read_back(me, 1, {10 * mebibyte, size, pinned_key}, size);
    }
    me.barrier();
    expect_one_notice({"cannot be pinned", "ulimit -l"});
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
  });
}

TEST(Pinned, AccessesToAKilledOwnerFailAndAKilledUserHoldsUpNothing) {
  run({.lanes = direct_lanes}, [](Process& me) {
    Bytes memory(pinned_size);
    expose_pinned(me, memory);
    me.settings.peer_timeout = 3s;
    me.join_pair();
    await_grant(me, 1 - me.rank);
    me.barrier();
    if (me.rank == 1) await([] { return false; });
    me.kill(1);
    me.expect_failure(me.write(1, {0, 100'000, pinned_key}, 1), 1, {});
    EXPECT_TRUE(me.regions.withdraw(pinned_key));
    EXPECT_EQ(times_logged("did not let go"), 0U);
  });
}

}  // namespace
}  // namespace weft::faults
