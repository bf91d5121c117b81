#include "core/msg/matcher.hpp"

#include <gtest/gtest.h>

#include <list>
#include <random>

namespace weft::msg {
namespace {

/// Checks the matcher against two plain lists, searched from the front.
class MatcherAndModel {
 public:
  explicit MatcherAndModel(int seed) : random_(seed) {}

  void post() {
    constexpr std::array<std::uint64_t, 6> masks = {0, 0, 1ULL << 40, 3ULL << 33, 0xffff, ~0ULL};
    const Pattern pattern{random_() % 4 == 0 ? nullptr : sender(), tag(),
                          masks.at(random_() % (random_() % 8 == 0 ? masks.size() : 3))};
    const auto expected = std::find_if(
        unexpected_.begin(), unexpected_.end(),
        [&](const Unexpected* message) { return pattern.accepts(message->sender, message->tag); });
    Unexpected* found = matcher_.find(pattern);
    ASSERT_EQ(found, expected == unexpected_.end() ? nullptr : *expected);
    if (found != nullptr) {
      unexpected_.erase(expected);
      matcher_.take(*found);
    } else {
      posted_.emplace_back().pattern = pattern;
      matcher_.reserve(posted_.size());
      matcher_.post(posted_.back());
    }
  }

  void arrive() {
    Unexpected::Owner message = Unexpected::create(0);
    message->sender = sender();
    message->tag = tag();
    const auto expected = std::find_if(posted_.begin(), posted_.end(), [&](const Posted& receive) {
      return receive.pattern.accepts(message->sender, message->tag);
    });
    Posted* found = matcher_.match(message->sender, message->tag);
    ASSERT_EQ(found, expected == posted_.end() ? nullptr : &*expected);
    if (found != nullptr) {
      Matcher::remove(*found);
      posted_.erase(expected);
    } else {
      unexpected_.push_back(message.get());
      matcher_.keep(std::move(message));
    }
  }

 private:
  Partner* sender() { return reinterpret_cast<Partner*>(&senders_.at(random_() % 3)); }
  std::uint64_t tag() { return random_() % 40 | (random_() % 2) << 40 | (random_() % 2) << 33; }

  std::mt19937_64 random_;
  std::array<std::uint64_t, 3> senders_{};
  Matcher matcher_;
  std::list<Posted> posted_;
  std::list<Unexpected*> unexpected_;
};

TEST(Matcher, AlwaysChoosesAsALinearSearchWould) {
  const int first_seed = testing::UnitTest::GetInstance()->random_seed();
  for (int seed = first_seed; seed < first_seed + 10; ++seed) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
    MatcherAndModel both(seed);
    std::mt19937 random(seed);
    for (int burst = 0; burst < 12; ++burst) {
      const bool posts = random() % 2 == 0;
      for (std::uint32_t left = random() % 400; left > 0 && !HasFailure(); --left) {
        posts ? both.post() : both.arrive();
      }
    }
  }
}

}  // namespace
}  // namespace weft::msg
