#include "core/lane/credits.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace weft::lane {
namespace {

/// The window of each, once so many senders have taken turns for a while.
std::uint32_t window_among(Credits& credits, std::size_t senders, std::uint32_t depth) {
  std::vector<Credits::Account> accounts(senders);
  for (int turn = 0; turn < 200; ++turn) {
    for (Credits::Account& account : accounts) credits.on_request(account, depth);
  }
  EXPECT_EQ(accounts.front().window, accounts.back().window);
  return accounts.front().window;
}

TEST(Credits, ThoseThatAreSendingShareThreeQuartersOfTheQueue) {
  Credits credits;
  EXPECT_EQ(window_among(credits, 1, 64), Credits::largest_window);
  EXPECT_EQ(window_among(credits, 6, 64), 8U);
  EXPECT_EQ(window_among(credits, 15, 256), 12U);
  EXPECT_EQ(window_among(credits, 100, 256), Credits::least_window);
  EXPECT_EQ(window_among(credits, 2, 64), 24U);
}

}  // namespace
}  // namespace weft::lane
