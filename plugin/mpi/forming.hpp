#pragma once

#include <mpi.h>

#include <cstddef>

#include "plugin/mpi/runtime.hpp"
#include "weft/broadcast.hpp"

// The steps by which a communicator gets its group. Both are collective, and give every rank the
// same answer.
namespace weft::mpi {

std::size_t count_nodes(MPI_Comm communicator);

/// A group that uses multicast, or why there is none. Unless it is `required`, that has been
/// reported as a fall-back.
Result<BroadcastGroup> form_group(Runtime& runtime, MPI_Comm communicator, bool required);

}  // namespace weft::mpi
