#pragma once

#include <cstdint>

namespace weft::peer {

/// How a peer may fetch a buffer without its owner's help. It travels in packets.
struct Exposure {
  enum class Means : std::uint32_t { none, process_memory, rdma };

  std::uint64_t address = 0;
  std::uint32_t remote_key = 0;
  Means means = Means::none;
};
static_assert(sizeof(Exposure) == 16);

}  // namespace weft::peer
