#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace weft::tool {

enum class Pattern : std::uint8_t { barrier, roots_in_turn, one_root, allreduce, allgather };

/// Seconds for one call. An allgather's size is that of its result.
struct Timing {
  Pattern pattern = Pattern::barrier;
  std::size_t size = 0;
  double weft = 0;
  double host = 0;
};

/// A settings file in which each collective stays with Weft until it loses at two sizes in a row.
/// Each pattern's sizes must rise.
std::string settings_for(std::span<const Timing> timings, int ranks, int nodes);

}  // namespace weft::tool
