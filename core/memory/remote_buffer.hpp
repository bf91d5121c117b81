#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace weft::memory {

/// The most rails that one transfer uses.
inline constexpr std::size_t max_stripes = 4;

/// How a peer may read a buffer without its owner's help. Packets carry its first wire_size bytes.
struct RemoteBuffer {
  enum class Means : std::uint16_t { none, process_memory, rdma };

  std::uint64_t address = 0;
  Means means = Means::none;
  std::uint16_t rails = 0;  ///< One bit for each of the owner's rails that has a key.
  std::array<std::uint32_t, max_stripes> keys{};  ///< In the order of those bits.

  std::size_t key_count() const { return std::popcount(rails); }
  std::size_t wire_size() const {
    return offsetof(RemoteBuffer, keys) + key_count() * sizeof(std::uint32_t);
  }
  bool has_key(unsigned rail) const { return (rails >> rail & 1) != 0; }
  std::uint32_t key(unsigned rail) const { return keys.at(place_of(rail)); }
  /// For a rail that has none yet.
  void add_key(unsigned rail, std::uint32_t key) {
    auto* const place = keys.begin() + place_of(rail);
    std::shift_right(place, keys.end(), 1);
    *place = key;
    rails |= 1U << rail;
  }

 private:
  std::size_t place_of(unsigned rail) const { return std::popcount(rails & ((1U << rail) - 1)); }
};

}  // namespace weft::memory
