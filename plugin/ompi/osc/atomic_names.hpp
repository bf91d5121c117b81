#pragma once

#include <mpi.h>

#include <optional>

#include "weft/atomic.hpp"

// MPI's types and operations as those of Weft's atomics, where it has them.
namespace weft::ompi {

struct AtomicNames {
  AtomicOperation operation;
  AtomicType type;
};

/// Empty if Weft's atomics lack the type. Throws if the operation is not defined for it.
std::optional<AtomicNames> atomic_names_of(MPI_Datatype element, MPI_Op op);

}  // namespace weft::ompi
