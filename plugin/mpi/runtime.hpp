#pragma once

#include <mpi.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/mpi/agreement.hpp"
#include "weft/team.hpp"

namespace weft::mpi {

class Communicator;

/// What the process has once: the pool of teams, and the hooks on the ends of communicators and of
/// MPI. Safe on any thread.
class Runtime {
 public:
  /// For the end of MPI_Init.
  static void start(Agreement agreement);
  /// Null unless MPI is between MPI_Init and MPI_Finalize.
  static Runtime* get();

  const Agreement& agreement() const { return agreement_; }

  /// Made at the first call, and kept until `handle` is freed.
  Communicator& communicator(MPI_Comm handle);

  TeamPool& pool() { return pool_.value(); }
  /// Where the teams' messages go, if the agreement allows any.
  MPI_Comm private_world() const { return private_world_; }
  /// A tag there on which this process receives nothing else.
  int take_tag();
  void give_back_tag(int tag);

 private:
  explicit Runtime(Agreement agreement);
  void finalize();

  const Agreement agreement_;
  int key_ = MPI_KEYVAL_INVALID;
  std::mutex mutex_;
  std::optional<TeamPool> pool_{std::in_place};
  MPI_Comm private_world_ = MPI_COMM_NULL;
  int tags_ = 0;
  std::vector<int> free_tags_;
  std::atomic<bool> finalized_ = false;
};

}  // namespace weft::mpi
