#include "core/lane/draining.hpp"

#include <gtest/gtest.h>

namespace weft::lane {
namespace {

using namespace std::chrono_literals;

struct Numbered {
  verbs::QpNumber own;
  verbs::QpNumber number() const { return own; }
};

class BrokenQueuePair : public testing::Test {
 protected:
  std::size_t left_at(Duration time) {
    draining.destroy_due(Time(time));
    return draining.size();
  }

  Draining<Numbered> draining;
};

TEST_F(BrokenQueuePair, StaysUntilItsOwnLastReceiveCanHaveBeenPolled) {
  draining.add({verbs::QpNumber{7}}, false, Time());
  draining.on_last_wqe(verbs::QpNumber{8}, Time(1ms));
  EXPECT_EQ(left_at(500ms), 1U);
  draining.on_last_wqe(verbs::QpNumber{7}, Time(500ms));
  EXPECT_EQ(left_at(500ms), 1U);
  EXPECT_EQ(left_at(510ms), 0U);
}

TEST_F(BrokenQueuePair, GoesSoonIfTheEventCameFirstAndAtLastIfItNeverComes) {
  draining.add({verbs::QpNumber{7}}, true, Time());
  draining.add({verbs::QpNumber{8}}, false, Time());
  EXPECT_EQ(left_at(10ms), 1U);
  EXPECT_EQ(left_at(2s), 0U);
}

}  // namespace
}  // namespace weft::lane
