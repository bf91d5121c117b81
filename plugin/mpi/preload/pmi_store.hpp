#pragma once

#include "plugin/mpi/handover.hpp"

// This rank's key in the store of a launcher that speaks PMI-1: Hydra, or `srun --mpi=pmi2`.
namespace weft::mpi::pmi_store {

/// Call these around the host's MPI_Init.
void watch();
Keys stop_watching();

/// Only before MPI_Init returns to the program, whose threads may make the MPI use the socket.
bool has_key(int rank);

}  // namespace weft::mpi::pmi_store
