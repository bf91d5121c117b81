#include "core/lane/reliability.hpp"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <numeric>
#include <random>

namespace weft::lane {
namespace {

using namespace std::chrono_literals;

struct Faults {
  double loss = 0;
  double duplication = 0;
  Duration jitter{};
  /// Drops chosen transmissions of data, by their number.
  std::function<bool(std::uint32_t)> drop = [](std::uint32_t) { return false; };
  Time outage_until{};
};

/// One direction between the real machines, in virtual time. Packet n holds the number n.
class VirtualLink {
 public:
  VirtualLink(Faults faults, std::uint64_t seed, Sequence first = {})
      : sender(first), faults_(std::move(faults)), random_(seed), receiver_(first) {}

  /// Sends `count` more packets, and runs until all are acknowledged.
  void transfer(std::uint32_t count) {
    const Time limit = now + 10min;
    for (const std::uint32_t total = sent_ + count; sent_ < total || !sender.idle();) {
      for (; sender.has_lost(); ++repeats) transmit(sender.repeat());
      while (sent_ < total && sender.can_send()) {
        transmit(sender.send(reinterpret_cast<void*>(std::uintptr_t{sent_++})));
      }
      if (const auto probe = sender.on_time(now)) {
        ++probes;
        carry([this, number = *probe] { receiver_.on_probe(number); });
      }
      receiver_.on_time(now);
      if (receiver_.must_acknowledge()) acknowledge();
      step();
      ASSERT_LT(now, limit);
    }
  }

  ReliableSender sender;
  Time now;
  std::vector<std::uint32_t> delivered;
  std::uint32_t released = 0;
  std::uint32_t repeats = 0;
  std::uint32_t probes = 0;
  Duration delay = 5us;

 private:
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  void carry(const std::function<void()>& arrive) {
    for (int copies = chance(faults_.duplication) ? 2 : 1; copies > 0; --copies) {
      if (now < faults_.outage_until || chance(faults_.loss)) continue;
      const Duration jitter(random_() % (faults_.jitter.count() + 1));
      in_flight_.emplace(now + delay + jitter, arrive);
    }
  }

  void transmit(const Transmission& sent) {
    if (faults_.drop(sent.number.value)) return;
    carry([this, sent] {
      const auto number = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(sent.packet));
      if (receiver_.on_packet(sent, std::as_bytes(std::span(&number, 1)))) {
        delivered.push_back(number);
      }
      while (receiver_.has_ready()) {
        delivered.push_back(load<std::uint32_t>(receiver_.take_ready().data()));
      }
    });
  }

  void acknowledge() {
    carry([this, acknowledgement = receiver_.acknowledge()] {
      EXPECT_TRUE(sender.on_progress(acknowledgement.expected, [&](void* packet) {
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(packet), released++);
        EXPECT_LE(released, delivered.size());
      }));
      sender.on_acknowledgement(acknowledgement, now);
    });
  }

  void step() {
    const Time timer = std::min(sender.deadline(), receiver_.deadline());
    if (in_flight_.empty() || timer < in_flight_.begin()->first) {
      now = timer;
      return;
    }
    auto event = in_flight_.extract(in_flight_.begin());
    now = event.key();
    event.mapped()();
  }

  Faults faults_;
  std::mt19937_64 random_;
  ReliableReceiver receiver_;
  std::multimap<Time, std::function<void()>> in_flight_;
  std::uint32_t sent_ = 0;
};

std::vector<std::uint32_t> numbers_below(std::uint32_t count) {
  std::vector<std::uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST(Reliability, DeliversOnceAndInOrderUnderLossDuplicationAndReordering) {
  const int first_seed = testing::UnitTest::GetInstance()->random_seed();
  for (int seed = first_seed; seed < first_seed + 120; ++seed) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
    std::mt19937 random(seed);
    VirtualLink link({.loss = static_cast<double>(random() % 41) / 100,
                      .duplication = static_cast<double>(random() % 20) / 100,
                      .jitter = std::chrono::microseconds(random() % 3 * (random() % 500))},
                     seed, Sequence{0U - static_cast<std::uint32_t>(random() % 600)});
    std::uint32_t total = 0;
    for (int burst = 0; burst < 4; ++burst) {
      const std::uint32_t count = 1 + random() % (burst == 2 ? 400 : 20);
      link.transfer(count);
      total += count;
    }
    ASSERT_EQ(link.delivered, numbers_below(total));
    ASSERT_EQ(link.released, total);
  }
}

TEST(Reliability, RepeatsOnlyThePacketThatWasLost) {
  for (const std::uint32_t lost : {1U, 50U, 100U}) {
    VirtualLink link({.drop = [&](std::uint32_t number) { return number == lost; }}, 1);
    link.transfer(100);
    EXPECT_EQ(link.delivered, numbers_below(100));
    EXPECT_EQ(link.repeats, 1U) << "transmission " << lost;
  }
}

TEST(Reliability, RepeatsNothingForAReceiverThatIsOnlySlow) {
  VirtualLink link({}, 1);
  link.delay = 2s;
  link.transfer(300);
  EXPECT_EQ(link.repeats, 0U);
}

TEST(Reliability, ProbesSparinglyThroughAnOutageAndResumesPromptly) {
  VirtualLink link({.outage_until = Time{} + 3s}, 1);
  link.transfer(100);
  EXPECT_EQ(link.delivered, numbers_below(100));
  EXPECT_LT(link.probes, 30U);
  EXPECT_LT(link.now, Time{} + 3300ms);
}

TEST(Reliability, TheWindowOpensOnACleanPathAndClosesUnderLoss) {
  VirtualLink clean({}, 1);
  clean.transfer(1000);
  EXPECT_EQ(clean.sender.window(), 128U);
  VirtualLink lossy({.loss = 0.1}, 1);
  lossy.transfer(1000);
  EXPECT_LT(lossy.sender.window(), 20U);
}

TEST(Reliability, RefusesAnAcknowledgementOfWhatWasNeverSent) {
  ReliableSender sender;
  sender.send(nullptr);
  EXPECT_FALSE(sender.on_progress(Sequence{2}, [](void*) { ADD_FAILURE(); }));
  EXPECT_FALSE(sender.idle());
}

}  // namespace
}  // namespace weft::lane
