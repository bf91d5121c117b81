#include "core/msg/check_schedule.hpp"

#include <gtest/gtest.h>

#include <random>

namespace weft::msg {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

/// An application and its attendant in virtual time, just after a takeover has ended.
class Watched {
 public:
  /// Polls for `span`, and runs its timers every `gap`. Gives the number of checks meanwhile.
  int poll_for(Duration span, Duration gap) {
    int checks = 0;
    for (const Time end = now_ + span; now_ < end;) {
      now_ += gap;
      for (; due_ <= now_; ++checks) check();
      progressed_ = true;
      if (schedule_.is_near(now_)) due_ = schedule_.postpone(now_);
    }
    return checks;
  }

  /// Stays away until the service thread takes over. Gives how long that took.
  Duration leave() {
    if (progressed_) check();
    const Duration unattended = due_ - now_;
    schedule_.restart();
    now_ = due_;
    due_ += CheckSchedule::shortest;
    return unattended;
  }

 private:
  void check() {
    progressed_ = false;
    due_ = schedule_.after_progress(due_);
  }

  CheckSchedule schedule_;
  Time now_;
  Time due_ = now_ + CheckSchedule::shortest;
  bool progressed_ = false;
};

TEST(CheckSchedule, AnApplicationThatKeepsPollingIsCheckedOnlyAtFirst) {
  for (const Duration gap : {microseconds(5), microseconds(300), microseconds(3000)}) {
    Watched watched;
    EXPECT_EQ(watched.poll_for(milliseconds(20), gap), 4);
    EXPECT_EQ(watched.poll_for(seconds(1), gap), 0);
  }
}

TEST(CheckSchedule, ABriefCallIsCoveredSoonEvenAfterALongOne) {
  Watched watched;
  watched.poll_for(seconds(1), microseconds(100));
  EXPECT_LE(watched.leave(), milliseconds(20));
  watched.poll_for(microseconds(500), microseconds(100));
  EXPECT_EQ(watched.leave(), microseconds(2500));
}

TEST(CheckSchedule, NoAbsenceGoesUnnoticedForMoreThanTwoOfTheLongestIntervals) {
  constexpr int seed = 1;
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937 random(seed);
  Watched watched;
  for (int round = 0; round < 2000; ++round) {
    for (auto phases = 1 + random() % 3; phases != 0; --phases) {
      watched.poll_for(microseconds(random() % 60'000), microseconds(50 << random() % 9));
    }
    ASSERT_LE(watched.leave(), 2 * CheckSchedule::longest) << "round " << round;
  }
}

}  // namespace
}  // namespace weft::msg
