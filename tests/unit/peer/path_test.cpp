#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "core/peer/path_search.hpp"
#include "core/topo/rail_plan.hpp"

namespace weft::peer {
namespace {

using namespace std::chrono_literals;
using lane::PortEntry;

std::vector<PortEntry> ports_on(std::initializer_list<std::uint64_t> subnets) {
  std::vector<PortEntry> ports;
  for (const std::uint64_t subnet : subnets) {
    ports.push_back({.subnet = subnet, .queue_pair = 1, .role = RailRole::active});
  }
  return ports;
}

std::vector<Path> likely_between(Ports own, Ports theirs) {
  return paths_between(own, theirs).likely.best_first();
}

TEST(Paths, PairPortsOfOneSubnetOrThoseThatOnlyARouterCouldJoin) {
  EXPECT_EQ(likely_between(ports_on({1, 1}), ports_on({1, 1})),
            (std::vector<Path>{{0, 0}, {0, 1}, {1, 0}, {1, 1}}));
  EXPECT_EQ(likely_between(ports_on({1, 2, 3}), ports_on({1, 3, 2})),
            (std::vector<Path>{{0, 0}, {1, 2}, {2, 1}}));
  EXPECT_EQ(likely_between(ports_on({1, 2}), ports_on({3, 4})).size(), 4U);
}

TEST(Paths, BothSidesPlanTheSameStripesWithNoPortTwice) {
  const auto own = ports_on({1, 1, 1});
  auto theirs = ports_on({1, 1, 1, 1});
  theirs[1].role = RailRole::listening;
  EXPECT_EQ(plan_stripes({}, paths_between(own, theirs).likely, own, theirs, true),
            (std::vector<Path>{{1, 2}, {2, 3}}));
  EXPECT_EQ(plan_stripes({}, paths_between(theirs, own).likely, theirs, own, false),
            (std::vector<Path>{{2, 1}, {3, 2}}));
}

TEST(Paths, ATransferIsDividedByTheRatesUnlessAPartWouldBeTooSmall) {
  using Ends = std::vector<std::uint64_t>;
  EXPECT_EQ(divide(4 << 20, std::array{100U, 100U}), (Ends{2 << 20, 4 << 20}));
  EXPECT_EQ(divide(7 << 20, std::array{400U, 200U, 100U}), (Ends{4 << 20, 6 << 20, 7 << 20}));
  EXPECT_EQ(divide(131'073, std::array{100U, 10U}), (Ends{131'073, 131'073}));
}

TEST(RailPlan, ActivatesTheNearestThatWorkAndListensOnASecondSubnet) {
  using enum RailRole;
  using Roles = std::vector<RailRole>;
  std::vector<topo::RailFacts> rails = {
      {true, false, 0, 1}, {true, false, 0, 1}, {true, false, 1, 1}, {true, false, 1, 1}};
  EXPECT_EQ(topo::plan_rails(rails, 1), (Roles{active, standby, standby, standby}));
  EXPECT_EQ(topo::plan_rails(rails, 4), (Roles{active, active, standby, standby}));
  rails[3].subnet = 2;
  EXPECT_EQ(topo::plan_rails(rails, 2), (Roles{active, active, standby, listening}));
  rails[0].works = rails[1].works = false;
  EXPECT_EQ(topo::plan_rails(rails, 2), (Roles{down, down, active, active}));
}

/// Two endpoints whose ports fail and come back, in virtual time. Each learns of its own ports at
/// once, and of the other's only from probes, which are lost and delayed.
class TwoSearches {
 public:
  static constexpr std::uint8_t port_count = 3;

  TwoSearches(std::uint64_t seed, bool has_subnet_for_each_rail) : random_(seed) {
    for (Side& side : sides_) {
      side.own = side.theirs = has_subnet_for_each_rail ? ports_on({1, 2, 3}) : ports_on({1, 1, 1});
      search(side);
    }
  }

  void set_port(std::size_t index, std::size_t port, bool works) {
    Side& side = sides_.at(index);
    side.own.at(port).role = works ? RailRole::active : RailRole::down;
    ++side.version;
    search(side);
  }
  /// No port reports this.
  void cut(Path path, bool is_cut) {
    cut_ = is_cut ? std::optional(path) : std::nullopt;
    if (is_cut) std::ranges::for_each(sides_, [&](Side& side) { side.search.start(now_); });
  }

  void run(Duration time) {
    for (const Time end = now_ + time; now_ < end; now_ += 2ms) {
      while (!wire_.empty() && wire_.begin()->first <= now_) {
        receive(wire_.extract(wire_.begin()).mapped());
      }
      for (std::size_t index = 0; index < 2; ++index) {
        PathSearch& search = sides_.at(index).search;
        if (search.deadline() > now_) continue;
        for (const Path path : search.on_time(now_).probes.best_first()) {
          send(index, path, search.round(), false);
        }
      }
    }
  }

  bool works(std::size_t index, Path path) const {
    const Path first_view = index == 0 ? path : Path{path.remote, path.local};
    const PortEntry& here = sides_[0].own[first_view.local];
    const PortEntry& there = sides_[1].own[first_view.remote];
    return here.listens() && there.listens() && here.subnet == there.subnet && cut_ != first_view;
  }
  bool has_any_path() const {
    const auto paths = likely_between(sides_[0].own, sides_[1].own);
    return std::ranges::any_of(paths, [&](Path path) { return works(0, path); });
  }
  Path path(std::size_t index) const { return sides_.at(index).search.path(); }

  double loss = 0;

 private:
  struct Side {
    std::vector<PortEntry> own;
    std::vector<PortEntry> theirs;
    std::uint32_t version = 0;
    std::uint32_t their_version = 0;
    PathSearch search;
  };
  struct Probe {
    std::size_t to;
    Path path;  ///< As the receiver sees it.
    std::uint32_t round;
    bool is_answer;
    std::uint32_t version;
    std::vector<PortEntry> ports;
  };

  void search(Side& side) { side.search.on_ports(paths_between(side.own, side.theirs), now_); }

  void send(std::size_t index, Path path, std::uint32_t round, bool is_answer) {
    if (!works(index, path) || std::bernoulli_distribution(loss)(random_)) return;
    const Side& side = sides_.at(index);
    wire_.emplace(
        now_ + std::chrono::microseconds(random_() % 10'000),
        Probe{1 - index, {path.remote, path.local}, round, is_answer, side.version, side.own});
  }

  void receive(const Probe& probe) {
    Side& side = sides_.at(probe.to);
    if (probe.version > side.their_version) {
      side.their_version = probe.version;
      side.theirs = probe.ports;
      search(side);
    }
    if (probe.is_answer) return side.search.on_answer(probe.path, probe.round, now_);
    send(probe.to, probe.path, probe.round, true);
  }

  std::mt19937_64 random_;
  std::array<Side, 2> sides_;
  std::multimap<Time, Probe> wire_;
  std::optional<Path> cut_;
  Time now_;
};

TEST(PathSearch, FindsAWorkingPathWithinTwoSecondsOfAnyFaultsAndTakesTheBestBack) {
  const int first_seed = testing::UnitTest::GetInstance()->random_seed();
  for (int seed = first_seed; seed < first_seed + 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
    std::mt19937 random(seed);
    TwoSearches ends(seed, seed % 2 == 0);
    for (int round = 0; round < 12; ++round) {
      // Later faults strike while the search for the first is under way, and losing probes.
      ends.loss = round % 3 * 0.15;
      for (unsigned faults = 1 + random() % 3; faults != 0; --faults) {
        ends.set_port(random() % 2, random() % TwoSearches::port_count, random() % 2 == 0);
        ends.run(std::chrono::milliseconds(random() % 60));
      }
      ends.loss = 0;
      ends.run(2s);
      if (!ends.has_any_path()) continue;
      ASSERT_TRUE(ends.works(0, ends.path(0)) && ends.works(1, ends.path(1))) << "round " << round;
    }
    for (std::size_t port = 0; port < 2 * TwoSearches::port_count; ++port) {
      ends.set_port(port % 2, port / 2, true);
    }
    ends.run(2s);
    EXPECT_EQ(ends.path(0), Path{});
    EXPECT_EQ(ends.path(1), Path{});
  }
}

TEST(PathSearch, LeavesAPathThatIsSilentAndStillTriesItHoursLater) {
  TwoSearches ends(1, true);
  ends.run(1s);
  ends.cut({0, 0}, true);
  ends.run(1s);
  EXPECT_EQ(ends.path(0), (Path{1, 1}));
  ends.run(2h);
  ends.cut({0, 0}, false);
  ends.run(PathSearch::longest_retry + 1s);
  EXPECT_EQ(ends.path(0), Path{});
  EXPECT_EQ(ends.path(1), Path{});
}

}  // namespace
}  // namespace weft::peer
