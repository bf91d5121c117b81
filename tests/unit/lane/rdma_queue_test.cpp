#include "core/lane/rdma_queue.hpp"

#include <gtest/gtest.h>

namespace weft::lane {
namespace {

TEST(RdmaQueue, AFlushedWriteEndsWithTheNextReadAndHoldsBackWhatFollows) {
  for (const std::uint32_t start : {0U, UINT32_MAX - 2}) {
    RdmaQueue queue;
    queue.push({.kind = RdmaKind::write, .token = 1}, start + 1);
    queue.push({.kind = RdmaKind::flushed_write, .token = 2}, start + 2);
    queue.push({.kind = RdmaKind::write, .token = 3}, start + 3);
    queue.push({.kind = RdmaKind::flushed_write, .token = 4}, start + 4);
    EXPECT_FALSE(queue.front_has_ended(start));
    ASSERT_TRUE(queue.front_has_ended(start + 4));
    EXPECT_EQ(queue.pop().token, 1U);
    EXPECT_FALSE(queue.front_has_ended(start + 4));
    EXPECT_TRUE(queue.awaits_flush());

    queue.push({.kind = RdmaKind::read, .token = 5}, start + 6);
    EXPECT_FALSE(queue.awaits_flush());
    EXPECT_FALSE(queue.front_has_ended(start + 5));
    for (std::uint32_t token = 2; token <= 5; ++token) {
      ASSERT_TRUE(queue.front_has_ended(start + 6));
      EXPECT_EQ(queue.pop().token, token);
    }
    EXPECT_TRUE(queue.empty());
  }
}

}  // namespace
}  // namespace weft::lane
