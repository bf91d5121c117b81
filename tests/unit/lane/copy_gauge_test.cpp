#include "core/lane/copy_gauge.hpp"

#include <gtest/gtest.h>

namespace weft::lane {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t frame = 8192;

void note_many(CopyGauge& gauge, Duration time) {
  for (int i = 0; i != 20; ++i) gauge.note(frame, time);
}

TEST(CopyGauge, TheLimitIsWhatCanBeWrittenForTheCostOfASingleCopy) {
  CopyGauge gauge(4us);
  for (const auto& [time, limit] :
       {std::pair{800ns, 5 * frame}, {4000ns, frame}, {1000ns, 4 * frame}}) {
    note_many(gauge, time);
    EXPECT_FALSE(gauge.prefers_single_copy(limit));
    EXPECT_TRUE(gauge.prefers_single_copy(limit + 1));
  }
}

TEST(CopyGauge, BetweenNearCoresThePoolIsFasterAtAnySize) {
  CopyGauge gauge(4us);
  note_many(gauge, 250ns);
  EXPECT_FALSE(gauge.prefers_single_copy(1 << 30));
}

TEST(CopyGauge, ShortMessagesAlwaysGoThroughThePool) {
  CopyGauge gauge(4us);
  note_many(gauge, 1s);
  EXPECT_FALSE(gauge.prefers_single_copy(CopyGauge::least_limit));
  EXPECT_TRUE(gauge.prefers_single_copy(CopyGauge::least_limit + 1));
}

TEST(CopyGauge, OneInterruptedFrameChangesLittle) {
  CopyGauge gauge(4us);
  note_many(gauge, 250ns);
  gauge.note(frame, 10ms);
  EXPECT_FALSE(gauge.prefers_single_copy(12 * frame));
}

TEST(CopyGauge, SomeLongMessagesStillGoThroughThePoolToBeTimed) {
  CopyGauge gauge(4us);
  note_many(gauge, 1s);
  for (const auto& [size, probes] : {std::pair{frame, 16}, {8 * frame, 2}}) {
    int through_pool = 0;
    for (int i = 0; i != 1024; ++i) through_pool += gauge.prefers_single_copy(size) ? 0 : 1;
    EXPECT_EQ(through_pool, probes);
  }
}

}  // namespace
}  // namespace weft::lane
