#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/bcast/member.hpp"

// Runs a whole group of the real state machines in virtual time.
namespace weft::bcast::simulation {

struct Step {
  Rank root = 0;
  std::size_t size = 0;
};

struct Transmission {
  Rank from = 0;
  Rank to = 0;
  bool multicast = false;
  const Packet& packet;
};

struct Scenario {
  std::vector<std::uint64_t> nodes;  ///< Each member's node.
  std::vector<Step> steps;           ///< What every member calls before it leaves.
  std::uint64_t seed = 1;

  Duration latency = std::chrono::microseconds(2);
  Duration jitter{};  ///< Added at random to each delivery, so packets overtake each other.
  /// A lost multicast delivery is gone. A lost reliable packet is sent again after a time-out.
  double loss = 0;
  double duplication = 0;                         ///< Of multicast deliveries.
  double full_queue = 0;                          ///< How often there is no room to multicast.
  std::function<bool(const Transmission&)> drop;  ///< Chooses further losses.

  /// How long a member computes before a step; the step after the last is leaving.
  std::function<Duration(Rank, std::size_t step)> pause;
  /// Lets a member call otherwise than the rest. If empty is returned, it leaves.
  std::function<std::optional<Step>(Rank, std::size_t step)> deviate;
  std::function<MemberOptions(Rank)> options;
  /// This member dies when it reaches the step `fatal_step`.
  std::optional<Rank> victim;
  std::size_t fatal_step = 0;
};

struct Load {
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
};

struct MemberOutcome {
  GroupState state = GroupState::forming;
  std::string cause;
  std::vector<Status> statuses;
  std::size_t wrong_buffers = 0;  ///< Completed as ok without the root's bytes.
  Time last_completion;
  bool finished = false;
  Load sent;
  std::uint64_t reliable_received = 0;
  std::uint64_t repairs = 0;
};

struct Outcome {
  std::vector<MemberOutcome> members;
  std::uint64_t multicasts = 0;
  std::uint64_t reliable = 0;  ///< Between nodes.
  std::uint64_t rejected = 0;  ///< Packets that a member called a breach of the protocol.
  /// The most steps by which one member was ever ahead of member 0.
  std::size_t longest_lead = 0;
};

/// Runs until nothing is left to happen.
Outcome run(const Scenario& scenario);

/// `node_count` nodes, each with `members_per_node` consecutive members.
std::vector<std::uint64_t> in_blocks(std::size_t node_count, std::size_t members_per_node = 1);
/// `count` broadcasts whose roots take turns.
std::vector<Step> rotating(std::size_t count, std::size_t members, std::size_t size);

}  // namespace weft::bcast::simulation
