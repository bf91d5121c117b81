// WEFT_SOAK_SEED repeats a run's plan, and WEFT_SOAK_ROUNDS makes it longer.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/faults/soak_model.hpp"

namespace weft::faults {
namespace {

std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

/// A warning holds one socket for good, which tells the job's other ranks not to repeat it.
bool is_warning_claim(int descriptor) {
  sockaddr_un name{};
  socklen_t size = sizeof name;
  ::getsockname(descriptor, reinterpret_cast<sockaddr*>(&name), &size);
  return std::string_view(&name.sun_path[1]).starts_with("weft-warning");
}

struct Holdings {
  std::size_t heap = heap_in_use();
  std::size_t descriptors = 0;
  std::size_t segments = 0;

  Holdings() {
    for (int descriptor = 0; descriptor < 1024; ++descriptor) {
      descriptors += ::fcntl(descriptor, F_GETFD) >= 0 && !is_warning_claim(descriptor) ? 1 : 0;
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      segments += line.find("weft-shm") != std::string::npos ? 1 : 0;
    }
  }
};

/// One endpoint's life. With `kills`, a rank dies a third of the way through it, and an HCA at its
/// end.
void live(Process& me, std::uint64_t seed, std::uint64_t rounds, bool kills) {
  Player player(me, seed);
  plan_settings(seed * me.size + me.rank, me.settings);
  me.join();
  for (std::uint64_t round = 0; round < rounds; ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round << " of the life with seed " << seed);
    player.play(plan_round(seed << 20 | round, me.size, kills && round == rounds / 3,
                           kills && round == rounds - 1));
  }
  me.all_see("port-up");  // A port that is down at the next start would be no rail.
  me.close();
}

/// Starts the threads that a process keeps once it has sent a large message.
void break_in(Process& me) {
  me.join();
  me.warm_up(me.rank ^ 1);
  me.exchange(me.rank ^ 1, mebibyte);
  me.barrier();
  me.close();
}

void soak(Process& me, std::uint64_t seed) {
  constexpr std::uint64_t rounds_in_a_life = 6;
  const std::uint64_t lives = (number_in("WEFT_SOAK_ROUNDS", 12) - 1) / rounds_in_a_life + 1;
  me.settings.peer_timeout = 4s;
  break_in(me);
  const Holdings before;
  for (std::uint64_t life = 1; life <= lives; ++life) {
    live(me, seed + life, rounds_in_a_life, life == lives);
  }
  const Holdings after;
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(after.segments, 0U);
  EXPECT_LT(after.heap, before.heap + 64 * kibibyte);
}

TEST(Soak, RandomOperationsUnderRandomFaultsFollowTheModelAndLeakNothing) {
  const bool was_given = std::getenv("WEFT_SOAK_SEED") != nullptr;
  const std::uint64_t seed = number_in("WEFT_SOAK_SEED", std::random_device()());
  std::printf("WEFT_SOAK_SEED=%lu\n", seed);
  ::setenv("WEFT_SOAK_SEED", std::to_string(seed).c_str(), 1);
  // Blocks in this cache count as in use.
  ::setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0", 1);
  run({.lanes = {"shm", "ud", "rc", "xrc", "ud,rc", "ud,xrc", default_lanes, "shm,ud,xrc"},
       .ranks = 4 + seed % 2 * 2,
       .fabric = "--hca a --hca b --seed " + std::to_string(seed)},
      [&](Process& me) { soak(me, seed + std::hash<std::string>()(me.lanes) % 1'000'000); });
  if (!was_given) ::unsetenv("WEFT_SOAK_SEED");
}

}  // namespace
}  // namespace weft::faults
