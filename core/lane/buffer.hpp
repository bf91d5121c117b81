#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/bytes.hpp"

namespace weft::lane {

class UdQueuePair;

/// Registered memory for one frame or datagram, from one rail's pool.
struct Buffer {
  /// The largest MTU, and a cache line in front of it for a datagram's route header.
  static constexpr std::size_t capacity = 4096 + 64;

  std::byte* data = nullptr;
  std::vector<Buffer*>* free_list = nullptr;
  std::uint32_t local_key = 0;

  // For whoever holds the buffer.
  std::uint32_t size = 0;
  UdQueuePair* sender = nullptr;
  std::uint64_t last_send = 0;

  ByteView bytes() const { return {data, size}; }
  void release() { free_list->push_back(this); }
};

}  // namespace weft::lane
