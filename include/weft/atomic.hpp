#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/export.hpp"

namespace weft {

/// Values are part of the wire format: only append.
enum class AtomicType : std::uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float32,
  float64,
  complex32,
  complex64,
  long_double,
  long_double_complex,
  int128,
  uint128,
  // A value and its index, with no gap between or after them. They take `read`, `write`, `min` and
  // `max`, and of equal values the lower index wins.
  int32_at_int32,
  int64_at_int32,
  float32_at_int32,
  float64_at_int32,
  long_double_at_int32,
  float32_at_float32,
  float64_at_float64,
};

/// What happens to each element at the target. Values are part of the wire format: only append.
enum class AtomicOperation : std::uint8_t {
  min,
  max,
  sum,
  product,
  logical_or,
  logical_and,
  bitwise_or,
  bitwise_and,
  logical_xor,
  bitwise_xor,
  read,  ///< Takes no operand.
  write,
  // These store the operand if `comparand OP target` holds.
  swap_if_equal,
  swap_if_not_equal,
  swap_if_less_equal,
  swap_if_less,
  swap_if_greater_equal,
  swap_if_greater,
  masked_swap,  ///< Stores the operand's bits where the comparand's are set.
};

/// Whether the operation takes comparands.
constexpr bool compares(AtomicOperation operation) {
  return operation >= AtomicOperation::swap_if_equal;
}

/// Bytes in one element, or 0 if the operation is not defined for the type.
WEFT_API std::size_t atomic_element_size(AtomicOperation operation, AtomicType type) noexcept;

/// Arrays of equally many elements. None needs to be aligned, and they must not overlap.
struct AtomicBuffers {
  std::byte* target;
  const std::byte* operands;    ///< Null for a read.
  const std::byte* comparands;  ///< Null unless the operation compares.
  std::byte* results;           ///< Receives the old values; may be null.
};

/// Applies a defined operation to `size` bytes with plain loads and stores. The caller holds the
/// lock that guards them: see RegionTable::guard_atomics.
WEFT_API void apply_guarded(AtomicOperation operation, AtomicType type, std::size_t size,
                            const AtomicBuffers& buffers) noexcept;

}  // namespace weft
