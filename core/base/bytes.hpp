#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace weft {

static_assert(std::endian::native == std::endian::little,
              "Weft's packets are little-endian and are copied to and from structs as they are");

using ByteView = std::span<const std::byte>;

/// Reads a T that need not be aligned. Checking the copy is safe even if a peer can still write
/// to the original.
template <typename T>
T load(const std::byte* from) {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

/// Writes a T and returns the byte after it.
template <typename T>
std::byte* store(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

template <typename T>
ByteView bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// Moves a T off the front of `bytes`; false if they are too few.
template <typename T>
bool take(ByteView& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  value = load<T>(bytes.data());
  bytes = bytes.subspan(sizeof value);
  return true;
}

inline constexpr std::size_t max_short_copy = 32;

/// Copies a size between one T and two as its first and last T, which may overlap.
template <typename T>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t size) {
  std::memcpy(to, from, sizeof(T));
  std::memcpy(to + size - sizeof(T), from + size - sizeof(T), sizeof(T));
}

/// Copies at most max_short_copy bytes, with no call.
[[gnu::always_inline]] inline void copy_short(void* to, const void* from, std::size_t size) {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  if (size - 8 <= 8) [[likely]]
    return copy_ends<std::uint64_t>(out, in, size);
  if (size > 16) return copy_ends<std::uint64_t[2]>(out, in, size);
  if (size >= 4) return copy_ends<std::uint32_t>(out, in, size);
  if (size >= 2) return copy_ends<std::uint16_t>(out, in, size);
  if (size == 1) *out = *in;
}

/// Copies any size, and a short one with no call.
[[gnu::always_inline]] inline void copy_mostly_short(std::byte* to, const std::byte* from,
                                                     std::size_t size) {
  if (size - 8 <= 8) [[likely]]
    return copy_ends<std::uint64_t>(to, from, size);
  if (size <= max_short_copy) return copy_short(to, from, size);
  std::memcpy(to, from, size);
}

/// memcpy, except that null is fine with size 0.
inline void copy_bytes(void* to, const void* from, std::size_t size) {
  if (size != 0) std::memcpy(to, from, size);
}

}  // namespace weft
