// The limits and habits of the HCA families that `weft soft --like` imitates. Each is from the
// family's provider in rdma-core or its driver in the kernel.
#pragma once

#include <array>
#include <cstdint>

#include "plugin/softhca/fabric/queues.hpp"

namespace weft::soft {

struct Family {
  std::array<char, 16> name = {};
  std::uint32_t vendor_id = 0;
  std::uint32_t inline_limit = 256;
  std::uint32_t scatter_entries = max_scatter_entries;
  std::uint32_t completions = (1U << 22) - 1;
  std::uint32_t group_attachments = 240;  ///< QPs for each group; 0 if it has no multicast.
  bool infiniband = true;                 ///< Besides RoCE.
  bool xrc = true;
  bool uc = true;
  bool srq = true;
  bool atomics = true;
  bool sets_errno = true;  ///< When it refuses a QP for its type or sizes.
  bool rounds_up = false;  ///< Queues to powers of two, and inline data to fill 64-byte blocks.
};

inline constexpr Family families[] = {
    {.name = {"connectx"}, .vendor_id = 0x02C9, .rounds_up = true},
    {.name = {"bnxt"},
     .vendor_id = 0x14E4,
     .inline_limit = 96,
     .scatter_entries = 6,
     .group_attachments = 0,
     .infiniband = false,
     .xrc = false,
     .uc = false,
     .sets_errno = false},
    {.name = {"e810"},
     .vendor_id = 0x8086,
     .inline_limit = 101,
     .scatter_entries = 13,
     .completions = (1U << 20) - 2,
     .group_attachments = 8,
     .infiniband = false,
     .xrc = false,
     .uc = false,
     .srq = false,
     .atomics = false}};

}  // namespace weft::soft
