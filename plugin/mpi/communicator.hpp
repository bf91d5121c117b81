#pragma once

#include <mpi.h>

#include "plugin/mpi/message.hpp"
#include "plugin/mpi/messenger.hpp"
#include "plugin/mpi/runtime.hpp"
#include "weft/team.hpp"

namespace weft::mpi {

/// Offers an intracommunicator's collectives to its team. Each gives false if the host MPI is to do
/// it, which includes all wrong arguments. Ranks may pass different types, so only sizes in bytes
/// decide.
class Communicator {
 public:
  Communicator(Runtime& runtime, MPI_Comm handle);

  bool barrier();
  bool broadcast(const Message& message, int root);
  bool allreduce(const void* input, const Message& result, MPI_Op op);
  /// `block` is the first rank's part of the result.
  bool allgather(const Message& input, const Message& block);

 private:
  bool accepts(const Collective& call);
  void run(const Collective& call);

  MPI_Comm handle_;
  int rank_;
  int size_;
  bool is_served_;
  HostMessenger messenger_;
  Team team_;
};

}  // namespace weft::mpi
