#pragma once

#include <cstdint>

namespace weft::memory {

/// Whether this is the inode of the file that holds the process's own SharedMemory. Its pages go
/// only after they are unmapped.
bool is_own_shared_file(std::uint64_t inode);

}  // namespace weft::memory
