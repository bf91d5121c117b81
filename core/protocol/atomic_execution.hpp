#pragma once

#include "core/memory/region_table.hpp"
#include "core/protocol/packet.hpp"

// Applies peers' atomics to exposed memory. Each checks every range before it changes any.
namespace weft::protocol {

/// An atomic or a batch whose packet was found consistent, and whose bytes have all arrived.
struct ArrivedAtomic {
  const TransferHeader& head;
  const Ranges& ranges;
  ByteView payload;
  std::byte* results;  ///< Null unless it fetches.
};

Status execute_atomic(RegionTable::Impl& regions, const ArrivedAtomic& atomic);
Status execute_batch(RegionTable::Impl& regions, const ArrivedAtomic& batch);
/// For an operation that is defined, on elements of `size` bytes.
Status execute_word(RegionTable::Impl& regions, const WordAtomic& word, std::size_t size,
                    std::uint64_t& old);

}  // namespace weft::protocol
