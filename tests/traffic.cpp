#include "tests/traffic.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/text.hpp"

namespace weft::test {

void fill_pattern(std::span<std::uint8_t> bytes, std::uint64_t seed) {
  std::uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof word) {
    word = (word ^ word >> 29) * 6364136223846793005 + 1;
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  fill_pattern(bytes, seed);
  return bytes;
}

void choose_lanes(Settings& settings, std::string_view lanes) {
  const auto names = text::split(lanes, ",_");
  for (const Lane lane : all_lanes) {
    settings.lanes[lane] = std::find(names.begin(), names.end(), to_string(lane)) != names.end();
  }
  settings.shm_eager_limit = settings.eager_limit;
  settings.single_copy_cost = 1'000'000'000;
}

}  // namespace weft::test
