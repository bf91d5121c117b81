#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/traffic.hpp"
#include "weft/endpoint.hpp"

namespace weft::test {

/// Default settings with only the lanes named, as in "ud,rc".
Settings with_lanes(const std::string& lanes);

/// Endpoints in this process that know each other: rank n is PeerId n everywhere.
class Cluster {
 public:
  struct Rank {
    RegionTable regions;
    std::optional<Endpoint> endpoint;
    std::deque<Completion> completions;
  };

  Cluster(std::size_t size, const Settings& settings, bool thread_safe = false);
  explicit Cluster(const std::vector<Settings>& settings, bool thread_safe = false);

  Endpoint& operator[](PeerId rank) { return ranks_.at(rank).endpoint.value(); }
  Rank& rank(PeerId rank) { return ranks_.at(rank); }
  AddressTable& addresses() { return addresses_; }

  /// Polls every open endpoint once.
  void poll();
  /// Polls until `done`. Throws if that takes absurdly long.
  void run_until(const std::function<bool()>& done);
  /// The rank's oldest completion with this context.
  Completion wait(PeerId rank, const void* context);

  /// These use the buffer's address as the context.
  void send(PeerId from, PeerId to, const Bytes& bytes, std::uint64_t tag,
            Flags flags = Flags::none);
  void receive(PeerId rank, PeerId from, Bytes& bytes, std::uint64_t tag, std::uint64_t ignore = 0,
               Flags flags = Flags::none);
  /// Sends one message and checks all that its receiver sees.
  void expect_delivery(PeerId from, PeerId to, std::size_t size, std::uint64_t tag = 7);

 private:
  AddressTable addresses_;
  std::deque<Rank> ranks_;
};

/// A suite that runs once for each lane by itself, and once for promotion from ud to rc.
class OnEachLane : public testing::TestWithParam<const char*> {
 protected:
  static Settings settings() { return with_lanes(GetParam()); }
};

inline auto each_lane() { return testing::Values("shm", "ud", "rc", "xrc", "ud_rc"); }
inline std::string lane_name(const testing::TestParamInfo<const char*>& info) { return info.param; }

}  // namespace weft::test
