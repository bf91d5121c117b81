#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/settings.hpp"

// What the tests that send messages through endpoints share.
namespace weft::test {

using Bytes = std::vector<std::uint8_t>;

/// Bytes that differ for each seed. A shorter pattern is the start of a longer one.
void fill_pattern(std::span<std::uint8_t> bytes, std::uint64_t seed);
Bytes pattern(std::size_t size, std::uint64_t seed);

/// Leaves only the lanes named, as in "ud,rc". A message's size alone then decides its protocol,
/// alike on every lane.
void choose_lanes(Settings& settings, std::string_view lanes);

}  // namespace weft::test
