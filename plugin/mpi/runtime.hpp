#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_set>

#include "plugin/mpi/agreement.hpp"
#include "weft/broadcast.hpp"

namespace weft::mpi {

class Communicator;

/// What the process has once: the Broadcaster, and the hooks on the ends of communicators and of
/// MPI. Safe on any thread.
class Runtime {
 public:
  /// For the end of MPI_Init.
  static void start(Agreement agreement);
  /// Null unless MPI is between MPI_Init and MPI_Finalize.
  static Runtime* get();

  const Agreement& agreement() const { return agreement_; }

  /// Made at the first call, and destroyed with `handle`.
  Communicator& communicator(MPI_Comm handle);

  /// Opened at the first call, so a job that has no use for multicast touches no device.
  Result<Broadcaster*> broadcaster();

  std::uint64_t next_key() { return ++keys_; }
  void count_fallback() { ++fallbacks_; }

 private:
  explicit Runtime(Agreement agreement);
  void forget(Communicator* communicator);
  void finalize();

  const Agreement agreement_;
  int key_ = MPI_KEYVAL_INVALID;
  std::mutex mutex_;
  std::unordered_set<Communicator*> communicators_;
  std::optional<Broadcaster> broadcaster_;
  std::atomic<std::uint64_t> keys_ = 0;
  std::atomic<std::uint64_t> fallbacks_ = 0;
  std::atomic<bool> finalized_ = false;
};

}  // namespace weft::mpi
