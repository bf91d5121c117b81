#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/bytes.hpp"

namespace weft::lane {

class UdQueuePair;

/// The largest MTU, and a cache line in front of it for a datagram's route header.
inline constexpr std::size_t datagram_buffer_size = 4096 + 64;
/// A frame on a connection. All but a message's last are whole packets at any MTU. The last may be
/// longer, so that a payload of a power of two needs no further frame for its headers.
inline constexpr std::size_t full_frame_size = 8192;
inline constexpr std::size_t max_frame_size = full_frame_size + 128;

/// Registered memory for one frame or datagram, from one of a rail's pools.
struct Buffer {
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
