#include "tools/weft/tune/thresholds.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft::tool {
namespace {

/// Less is taken for noise, and so is a loss at one size alone.
constexpr double loss = 1.05;

std::size_t longest_won(std::span<const Timing> timings, Pattern pattern) {
  std::size_t longest = 0;
  bool has_lost = false;
  for (const Timing& timing : timings) {
    if (timing.pattern != pattern) continue;
    const bool loses = timing.weft > loss * timing.host;
    if (std::exchange(has_lost, loses) && loses) break;
    if (!loses) longest = timing.size;
  }
  return longest;
}

}  // namespace

std::string settings_for(std::span<const Timing> timings, int ranks, int nodes) {
  return fmt::format(
      "# Measured by `weft tune`, with {} ranks on {} nodes.\n"
      "BCAST_MAX_SIZE={}\nALLREDUCE_MAX_SIZE={}\nALLGATHER_MAX_SIZE={}\n",
      ranks, nodes,
      std::min(longest_won(timings, Pattern::roots_in_turn),
               longest_won(timings, Pattern::one_root)),
      longest_won(timings, Pattern::allreduce), longest_won(timings, Pattern::allgather));
}

}  // namespace weft::tool
