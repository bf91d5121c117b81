#pragma once

#include <mpi.h>

#include <span>

#include "plugin/mpi/communicator.hpp"

// MPI_Ibcast and MPI_Bcast_init. They need a hook in the host's progress, which MPICH has from
// version 4.3.
namespace weft::mpi {

/// These two give false if the host is to do it.
bool start_broadcast(Communicator& ranks, const Message& message, int root, MPI_Request* request);
bool prepare_broadcast(Communicator& ranks, const Message& message, int root, MPI_Request* request);

/// The host has started these requests, of which some may be prepared broadcasts.
void on_started(std::span<const MPI_Request> requests);
/// The host is about to free this one.
void on_free(MPI_Request request);

}  // namespace weft::mpi
