#pragma once

#include <mpi.h>

#include <string>
#include <vector>

#include "plugin/mpi/handover.hpp"
#include "weft/team.hpp"

namespace weft::mpi {

/// Whether Weft may make MPI calls of its own among the ranks of MPI_COMM_WORLD. A rank that does
/// not make them too would take them for the program's. All ranks with the library agree on it.
struct Agreement {
  /// Every rank is known to have the library.
  bool preload_is_even = false;
  /// Every rank's collectives also reach it, and it is switched on.
  bool may_broadcast = false;
  /// Why not, with the remedy. Empty if multicast would be of no use anyway.
  std::string obstacle;
  /// Rank 0's, if the preload is even. Ranks that chose differently would hang.
  TeamPolicy policy;
};

/// For the end of MPI_Init, before the program can have posted a receive.
Agreement agree_on_preload(const Handover& handover);

/// MPI_UNDEFINED for members that were spawned or connected.
std::vector<int> world_ranks_of(MPI_Comm communicator);
/// False if some members were spawned or connected: nothing is known of those.
bool lies_within_world(MPI_Comm communicator);

}  // namespace weft::mpi
