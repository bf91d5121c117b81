#pragma once

#include "weft/export.hpp"

// What the preloaded library tells the one beside it, right after the host's MPI_Init.
namespace weft::mpi {

/// What the launcher's key-value store can tell of the other ranks. It is the same on all ranks
/// that have the library.
enum class Keys {
  exchanged,    ///< Every rank with the library has put its key, and all keys can be read.
  one_host,     ///< The MPI exchanged no keys, since the job has one host.
  unavailable,  ///< The MPI uses no store that Weft knows.
};

struct Handover {
  Keys keys = Keys::unavailable;
  /// Whether a rank of MPI_COMM_WORLD has put its key. Valid only during the handover.
  bool (*has_library)(int rank) = nullptr;
  /// The file of a profiler that keeps a collective from Weft, or null.
  const char* hiding_profiler = nullptr;
};

/// Gives an MPI error code.
extern "C" WEFT_API int weft_mpi_start(const Handover* handover);

}  // namespace weft::mpi
