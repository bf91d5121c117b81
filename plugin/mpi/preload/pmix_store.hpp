#pragma once

// This rank's key in the store of a launcher that speaks PMIx. It is put when the host's MPI_Init
// begins the fence that hands every rank's keys to all, through the host's own PMIx library.
namespace weft::mpi::pmix_store {

/// Call these around the host's MPI_Init. The second tells whether the key went into such a fence.
void watch();
bool stop_watching();

bool has_key(int rank);

}  // namespace weft::mpi::pmix_store
