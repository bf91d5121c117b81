// Long frames on connections: credits, and how they are posted.
#include <fmt/core.h>

#include "core/lane/datagram_format.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

constexpr std::size_t eager_size = 32 * kibibyte;
constexpr const char* calls_on_rc = ".calls.post_send - .sends.ud";

TEST(Flow, ASlowReceiverHoldsItsSenderBackWithoutRefusingAFrame) {
  run({.lanes = connected_lanes}, [](Process& me) {
    me.settings.srq_max = me.settings.srq_size;
    me.join_pair();
    me.barrier();
    flood_rank_0(me, 300, eager_size);
    EXPECT_EQ(fabric_counter(".rnr_retries"), 0U);
  });
}

TEST(Flow, ASenderWhoseCreditsAreLostAsksAgain) {
  run({.lanes = connected_lanes}, [](Process& me) {
    me.join_pair();
    me.all_see(fmt::format("--drop-with-byte {}={} --drop-unicast 1,2,3,4,5",
                           offsetof(lane::DatagramHeader, kind),
                           static_cast<int>(lane::DatagramKind::hint)));
    flood_rank_0(me, 20, eager_size);
    EXPECT_EQ(fabric_counter(".dropped"), 5U);
  });
}

TEST(Flow, TheSharedQueueGrowsWithTheConnections) {
  run({.lanes = {"rc"}, .ranks = 7}, [](Process& me) {
    me.settings.srq_size = 8;
    me.join();
    for (PeerId peer = 1; peer < me.size; ++peer) {
      if (me.rank == 0 || me.rank == peer) me.exchange(peer - me.rank, 8);
      me.barrier();
    }
    EXPECT_EQ(me.statistics().srq_growths > 0, me.rank == 0);
    flood_rank_0(me, 20, eager_size);
  });
}

TEST(Flow, ALongMessageTakesNoFrameForItsHeadersAndSharesDoorbells) {
  run({.lanes = {"rc"}}, [](Process& me) {
    me.settings.eager_limit = 64 * kibibyte;
    me.join_pair();
    me.barrier();
    const std::uint64_t frames = fabric_counter(".sends.rc");
    const std::uint64_t calls = fabric_counter(calls_on_rc);
    me.barrier();
    me.succeed(me.rank == 0 ? me.send(1, 48 * kibibyte) : me.receive(0, 48 * kibibyte));
    me.barrier();
    EXPECT_EQ(fabric_counter(".sends.rc") - frames, 6U);
    EXPECT_EQ(fabric_counter(calls_on_rc) - calls, 5U);
    me.barrier();
  });
}

}  // namespace
}  // namespace weft::faults
