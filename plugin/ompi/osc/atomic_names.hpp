#pragma once

#include <mpi.h>

#include <optional>

#include "weft/atomic.hpp"

// MPI's types and operations as those of Weft's atomics, where it has them.
namespace weft::ompi {

std::optional<AtomicType> atomic_type_of(MPI_Datatype element);
std::optional<AtomicOperation> atomic_operation_of(MPI_Op op);

}  // namespace weft::ompi
