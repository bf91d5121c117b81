#include "core/base/log.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace weft {
namespace {

/// A process of some job that has warned and stays alive.
class WarnedRank {
 public:
  WarnedRank(const std::string& job, const char* key) {
    const std::string name = fmt::format("{}-{}", job, ::getpid());
    process_ = ::fork();
    if (process_ == 0) {
      ::setenv("PMIX_NAMESPACE", name.c_str(), 1);
      warn_once(key, key);
      ::raise(SIGSTOP);
      ::_exit(0);
    }
    ::waitpid(process_, nullptr, WUNTRACED);
  }
  ~WarnedRank() {
    if (process_ > 0 && ::kill(process_, SIGKILL) == 0) ::waitpid(process_, nullptr, 0);
  }

 private:
  pid_t process_;
};

template <typename Action>
long lines_logged_by(Action action) {
  testing::internal::CaptureStderr();
  action();
  const std::string text = testing::internal::GetCapturedStderr();
  return std::count(text.begin(), text.end(), '\n');
}

TEST(Log, TheRanksOfAJobGiveAWarningOnce) {
  EXPECT_EQ(1, lines_logged_by([] {
              const WarnedRank ranks[] = {{"a", "x"}, {"a", "x"}, {"a", "x"}};
            }));
}

TEST(Log, OtherJobsAndOtherWarningsAreNotSilenced) {
  EXPECT_EQ(3, lines_logged_by([] {
              const WarnedRank ranks[] = {{"a", "x"}, {"b", "x"}, {"a", "y"}};
            }));
}

TEST(Log, AKilledRankLeavesNothingThatSilencesTheNext) {
  EXPECT_EQ(2, lines_logged_by([] {
              for (int run = 0; run < 2; ++run) const WarnedRank rank("a", "x");
            }));
}

TEST(Log, EveryFallBackIsCountedButOnlyTheFirstIsTold) {
  EXPECT_EQ(1, lines_logged_by([] {
              fall_back("slow_road", "first");
              fall_back("slow_road", "second");
            }));
  EXPECT_EQ(fall_backs().back().count, 2U);
  EXPECT_EQ(fall_backs().back().first_message, "first");
}

}  // namespace
}  // namespace weft
