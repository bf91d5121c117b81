#pragma once

#include <cstddef>

#include "weft/atomic.hpp"

namespace weft::protocol {

/// Applies a defined operation to `count` elements, each atomically with respect to all threads.
/// Aligned elements of up to 8 bytes are also atomic with respect to other processes' CPU
/// atomics. No buffer needs to be aligned.
void apply_atomic(AtomicOperation operation, AtomicType type, std::size_t count,
                  const AtomicBuffers& buffers);

}  // namespace weft::protocol
