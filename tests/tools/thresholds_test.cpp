#include "tools/weft/tune/thresholds.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace weft::tool {
namespace {

/// At the sizes 1, 2, 4 and so on.
void add(std::vector<Timing>& timings, Pattern pattern, const std::vector<double>& ratios) {
  for (std::size_t i = 0; i < ratios.size(); ++i)
    timings.push_back({pattern, std::size_t{1} << i, ratios[i], 1});
}

TEST(Thresholds, EachCollectiveIsKeptUntilItLosesTwiceInARow) {
  std::vector<Timing> timings;
  add(timings, Pattern::roots_in_turn, {0.5, 0.5, 0.5, 0.5, 0.5});
  add(timings, Pattern::one_root, {1.4, 0.9, 1.04, 1.1, 1.2, 0.5});
  add(timings, Pattern::allreduce, {2, 2, 0.5});
  add(timings, Pattern::allgather, {0.5, 0.5, 2});
  EXPECT_EQ(settings_for(timings, 8, 4),
            "# Measured by `weft tune`, with 8 ranks on 4 nodes.\n"
            "BCAST_MAX_SIZE=4\nALLREDUCE_MAX_SIZE=0\nALLGATHER_MAX_SIZE=2\n");
}

}  // namespace
}  // namespace weft::tool
