#pragma once

#include <cstdint>
#include <map>

#include "weft/memory.hpp"

// A transfer may outlast the region that admitted it, and the same key may name other memory by
// then. So the table counts its changes, and a transfer may use only memory that was exposed
// already in the generation that admitted it.
namespace weft::memory {

/// Counts from 1.
using Generation = std::uint64_t;

struct Rights {
  bool read = false;
  bool write = false;

  bool include(Rights needed) const { return (read || !needed.read) && (write || !needed.write); }
};

/// Contiguous memory of a region.
struct Piece {
  std::uintptr_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t base = 0;  ///< What peers call its first byte.
  Generation since = 0;    ///< No other piece has the same.
  bool was_used = false;
  bool was_granted = false;  ///< Some peer may be accessing it directly.

  bool holds(std::uint64_t address, std::uint64_t length) const {
    const std::uint64_t offset = address - base;
    return offset <= size && length <= size - offset;
  }
  std::byte* place_of(std::uint64_t address) const {
    return reinterpret_cast<std::byte*>(start + (address - base));
  }
};

struct Region {
  Piece first;
  Rights rights;
  std::map<std::uint64_t, Piece> attached = {};
  Counter* writes = nullptr;
  SharedMemory* guard = nullptr;
  Pinning pinning = Pinning::never;

  /// Null unless one piece holds all of the range.
  Piece* piece_with(std::uint64_t address, std::uint64_t size) {
    if (first.holds(address, size)) return &first;
    const auto next = attached.upper_bound(address);
    if (next == attached.begin()) return nullptr;
    Piece& piece = std::prev(next)->second;
    return piece.holds(address, size) ? &piece : nullptr;
  }
  /// The piece with the range's first byte, if it and those that adjoin it hold all of the range,
  /// and were there in `admitted`.
  const Piece* start_of(std::uint64_t address, std::uint64_t size,
                        Generation admitted = ~Generation{0}) {
    if (const Piece* whole = piece_with(address, size)) {
      return whole->since <= admitted ? whole : nullptr;
    }
    const auto after = attached.upper_bound(address);
    if (after == attached.begin() || !std::prev(after)->second.holds(address, 1)) return nullptr;
    std::uint64_t end = std::prev(after)->first;
    for (auto next = std::prev(after); next != attached.end(); ++next) {
      if (next->first != end || next->second.since > admitted) break;
      end += next->second.size;
      if (end - address >= size) return &std::prev(after)->second;
    }
    return nullptr;
  }
};

}  // namespace weft::memory
