// The process that the library is preloaded into: which node it is on, and what it sees there.
#pragma once

#include <cstdint>
#include <optional>

namespace weft::soft {

inline constexpr const char* sysfs_root = "/sys";

/// The process's MPI rank, or -1.
int host_rank();

/// The node that the environment puts the process on. Nothing, after a message, if it is invalid.
std::optional<std::uint32_t> host_node();

}  // namespace weft::soft
