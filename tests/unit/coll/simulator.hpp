#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/coll/layout.hpp"
#include "tests/unit/coll/wire.hpp"
#include "weft/team.hpp"

// Runs a formed team in virtual time: the real algorithms, node segments and multicast protocol.
namespace weft::coll::simulation {

struct Scenario {
  std::vector<Place> places;
  /// Their addresses are ignored. Each member's input is `input_of`.
  std::vector<Collective> calls;
  std::function<void(std::size_t call, Rank, std::span<std::byte>)> input_of;
  /// Called with each member's result.
  std::function<void(std::size_t call, Rank, std::span<const std::byte>)> on_result;
  bool in_place = false;

  TeamPolicy policy = TeamPolicy::from({});
  bool multicast = true;
  Wire::Figures wire = {};
  /// A lost multicast delivery is gone. A lost message is sent again after 1 ms.
  double loss = 0;
  double full_queue = 0;        ///< How often there is no room to multicast.
  Duration longest_pause = {};  ///< A member computes for up to this long before each call.
  /// This member's first call fails.
  std::optional<Rank> victim = {};
  std::uint64_t seed = 1;
};

struct Outcome {
  std::size_t finished = 0;  ///< Members whose calls have all succeeded.
  std::vector<std::string> failures;
  Duration time{};  ///< Until the last call has ended.
  // Between nodes, until then. A multicast counts once.
  std::uint64_t sends = 0;
  std::uint64_t bytes = 0;
};

/// Runs until nothing is left to happen.
Outcome run(const Scenario& scenario);

/// Each with one member.
std::vector<Place> separate_nodes(std::size_t count);

}  // namespace weft::coll::simulation
