// Connections that break in the middle of each protocol.
#include <fmt/core.h>

#include <cstring>

#include "tests/faults/duet.hpp"
#include "tests/late_events.hpp"

namespace weft::faults {
namespace {

/// Starts operations, calls `disturb`, and checks that each takes effect once.
using Protocol =
    std::function<void(Duet&, std::uint64_t seed, const std::function<void()>& disturb)>;

Protocol messages_of(std::size_t size, Flags flags) {
  return [=](Duet& duet, std::uint64_t seed, const auto& disturb) {
    std::vector<std::pair<Request*, Request*>> requests;
    requests.reserve(3);
    for (std::uint64_t i = 0; i < 3; ++i) {
      requests.emplace_back(&duet.b.receive(0, size), &duet.a.send(0, size, seed + i, flags));
    }
    disturb();
    for (const auto& [received, sent] : requests) {
      EXPECT_EQ(duet.succeed(duet.b, *received).data, seed++);
      duet.succeed(duet.a, *sent);
    }
  };
}

Protocol write_of(std::size_t size) {
  return [=](Duet& duet, std::uint64_t seed, const auto& disturb) {
    Request& write = duet.a.write(0, {0, size, replay_key}, seed);
    disturb();
    duet.succeed(duet.a, write);
    EXPECT_EQ(std::memcmp(duet.window.data(), pattern(size, seed).data(), size), 0);
  };
}

Protocol read_of(std::size_t size) {
  return [=](Duet& duet, std::uint64_t seed, const auto& disturb) {
    fill_pattern(std::span(duet.window).first(size), seed);
    Request& read = duet.a.read(0, {0, size, replay_key});
    disturb();
    duet.a.poll_until([&] { return duet.b.poll(), read.outcome.has_value(); });
    EXPECT_TRUE(read.bytes == pattern(size, seed));
    duet.a.succeed(read);
  };
}

void fetch_and_add(Duet& duet, std::uint64_t, const std::function<void()>& disturb) {
  std::uint64_t one = 1;
  std::array<std::uint64_t, 3> fetched{};
  std::array<Request, 3> requests;
  std::ranges::fill(duet.window, 0);
  const RemoteRange range{0, sizeof one, replay_key};
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const iovec operand{&one, sizeof one};
    const iovec result{&fetched.at(i), sizeof one};
    ASSERT_EQ(duet.a.endpoint().atomic({.peer = 0,
                                        .operands = {&operand, 1},
                                        .results = {&result, 1},
                                        .ranges = {&range, 1},
                                        .context = &requests.at(i)}),
              Status::ok);
  }
  disturb();
  for (Request& request : requests) duet.succeed(duet.a, request);
  EXPECT_EQ(fetched, (std::array<std::uint64_t, 3>{0, 1, 2}));
  EXPECT_EQ(duet.window[0], 3);
}

TEST(Replay, EveryProtocolOutlastsABreakAtEachStepAndASecondDuringRecovery) {
  run({.lanes = {"rc", "xrc", "ud,rc"}, .ranks = 1, .fabric = "--link ib"}, [](Process& me) {
    const std::vector<Protocol> protocols = {messages_of(8, Flags::none),
                                             messages_of(8, Flags::synchronous),
                                             messages_of(9000, Flags::confirm),
                                             messages_of(200'000, Flags::none),
                                             write_of(100),
                                             write_of(replay_window),
                                             read_of(100),
                                             read_of(replay_window),
                                             fetch_and_add};
    Duet duet(me);
    std::uint64_t seed = 0;
    for (const Protocol& protocol : protocols) {
      for (int steps = 0; steps < 6; ++steps) {
        SCOPED_TRACE(fmt::format("protocol {}, step {}", &protocol - protocols.data(), steps));
        duet.connect();
        protocol(duet, seed += 3, [&] {
          const test::LateEvents only_polls_advance;
          duet.step(steps);
          soft_control("qp-error");
          if (steps % 2 == 0) return;
          duet.a.poll_for(1ms);
          duet.b.poll_for(1ms);
          soft_control("qp-error");
        });
      }
    }
    EXPECT_GT(duet.a.endpoint().rails().replayed_frames + duet.b.endpoint().rails().replayed_frames,
              0U);
    EXPECT_EQ(duet.a.statistics().peers_failed + duet.b.statistics().peers_failed, 0U);
  });
}

TEST(Replay, FramesThatWereLostWithTheirQueuePairAreSentAgainWithOneMessage) {
  run({.lanes = connected_lanes, .ranks = 2}, [](Process& me) {
    for (int round = 0; round < 3; ++round) {
      round == 0 ? me.join_pair() : me.warm_up(1 - me.rank);
      me.all_see("--outage on");
      me.stream(1 - me.rank, 200, [&] {
        me.all_see(fmt::format("qp-error --qp-type {} --node {}", me.lanes == "xrc" ? "xrc" : "rc",
                               round % 2));
        me.all_see("--outage off");
      });
    }
    EXPECT_GT(me.endpoint().rails().replayed_frames, 0U);
    EXPECT_GT(me.endpoint().rails().broken_connections, 0U);
    expect_one_notice(
        {"broke, and what it had not delivered is sent again", "soft0:1", "kernel log"});
  });
}

TEST(Replay, ACompletionQueueErrorOnEitherSideLosesNothing) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.join_pair();
    for (const int node : {0, 1, 0}) {
      me.stream(1 - me.rank, 200, [&] { me.all_see(fmt::format("cq-error --node {}", node)); });
      me.warm_up(1 - me.rank);
    }
    expect_one_notice({"its queues are made anew", "port soft0:1", "kernel log"});
  });
}

}  // namespace
}  // namespace weft::faults
