#pragma once

#include <cstdint>
#include <cstdlib>

#include "core/base/bytes.hpp"

namespace weft::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline ByteView view_of(const std::uint8_t* data, std::size_t size) {
  return std::as_bytes(std::span(data, size));
}

inline bool lies_within(ByteView part, ByteView whole) {
  return part.empty() ||
         (part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size());
}

}  // namespace weft::fuzz
