#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/faults/talker.hpp"

// What a soak does follows from its seed alone, so every rank can work out what the others do.
namespace weft::faults {

/// Each initiator has its own slots in each target's region, after a counter for its atomics.
inline constexpr std::size_t slot_count = 3;
inline constexpr std::size_t slot_size = 96 * kibibyte;
inline constexpr std::size_t area_size = sizeof(std::uint64_t) + slot_count * slot_size;

struct Step {
  enum class Kind : std::uint8_t { message, write, read, add, fetch_add, forbidden };

  Kind kind = Kind::message;
  std::uint64_t seed = 0;  ///< Of the bytes; also the data word.
  std::size_t size = 0;
  std::size_t room = 0;  ///< Of the receive buffer; it may be too little.
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  Flags flags = Flags::none;
  bool any_source = false;
  std::size_t slot = 0;
  std::size_t offset = 0;
};

struct Flow {
  PeerId from = 0;
  PeerId to = 0;
  std::vector<Step> steps = {};
};

struct Round {
  std::string faults;  ///< For `weft soft-control`.
  std::string shock;   ///< Likewise, but applied in the midst of traffic.
  std::vector<Flow> flows;
  std::optional<PeerId> stopped;
  std::optional<PeerId> absent;  ///< Makes no call for a while.
  std::optional<PeerId> killed;
  std::chrono::milliseconds rest{};  ///< Afterwards, so that connections fall idle.
};

/// Rank 0 is never killed. Each node has the HCAs a and b, and `removes` takes one away for good.
Round plan_round(std::uint64_t seed, PeerId ranks, bool kills, bool removes);
void plan_settings(std::uint64_t seed, Settings& settings);

}  // namespace weft::faults
