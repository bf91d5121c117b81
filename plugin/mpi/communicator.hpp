#pragma once

#include <mpi.h>

#include <atomic>
#include <memory>

#include "plugin/mpi/message.hpp"
#include "plugin/mpi/messenger.hpp"
#include "plugin/mpi/runtime.hpp"
#include "weft/team.hpp"

namespace weft::mpi {

/// Offers an intracommunicator's collectives to its team. Each gives false if the host MPI is to do
/// it, which includes all wrong arguments. Ranks may pass different types, so only sizes in bytes
/// decide.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(Runtime& runtime, MPI_Comm handle);

  bool barrier();
  bool broadcast(const Message& message, int root);
  bool allreduce(const void* input, const Message& result, MPI_Op op);
  /// `block` is the first rank's part of the result.
  bool allgather(const Message& input, const Message& block);

  /// The size of a broadcast that it may take; otherwise 0.
  std::size_t size_of_broadcast(const Message& message, int root) const;
  Team& team() { return team_; }
  HostMessenger& messenger() { return messenger_; }
  int rank() const { return rank_; }
  /// Requests may outlast the handle, and then raise their errors on MPI_COMM_SELF.
  MPI_Comm handle() const { return handle_; }
  void forget_handle() { handle_ = MPI_COMM_SELF; }

 private:
  bool accepts(const Collective& call);
  void run(const Collective& call);

  std::atomic<MPI_Comm> handle_;
  int rank_;
  int size_;
  bool is_served_;
  HostMessenger messenger_;
  Team team_;
};

/// For a team's status.
int error_class_of(Status status);

}  // namespace weft::mpi
