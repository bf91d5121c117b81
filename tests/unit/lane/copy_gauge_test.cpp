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
       {std::pair{250ns, 16 * frame}, {4000ns, frame}, {1000ns, 4 * frame}}) {
    note_many(gauge, time);
    EXPECT_FALSE(gauge.prefers_single_copy(limit));
    EXPECT_TRUE(gauge.prefers_single_copy(limit + 1));
  }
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
  int through_pool = 0;
  for (std::uint32_t i = 0; i != 3 * CopyGauge::probe_interval; ++i) {
    through_pool += gauge.prefers_single_copy(8 * frame) ? 0 : 1;
  }
  EXPECT_EQ(through_pool, 3);
}

}  // namespace
}  // namespace weft::lane
