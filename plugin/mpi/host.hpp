#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include "weft/settings.hpp"

// Dealings with the host MPI.
namespace weft::mpi {

/// Ends a collective. Only the entry points catch it.
struct CallFailed {
  int code = MPI_ERR_OTHER;
  bool handled = false;  ///< The communicator's error handler has seen it already.
};

/// For the result of a call on the application's communicator.
inline void check(int code) {
  if (code != MPI_SUCCESS) throw CallFailed{code, true};
}

/// The host's own version of a function whose PMPI name the preloaded library has taken.
template <typename Function>
Function* host_function(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

inline bool broadcast_is_off() {
  const Result<Settings>& settings = process_settings();
  return settings && settings->bcast == BcastMode::off;
}

inline int size_of(MPI_Comm communicator) {
  int size = 0;
  check(PMPI_Comm_size(communicator, &size));
  return size;
}

inline int rank_in(MPI_Comm communicator) {
  int rank = 0;
  check(PMPI_Comm_rank(communicator, &rank));
  return rank;
}

/// Keeps the host's own transfers going during one wait: a peer may need the end of an Isend
/// before it can come to the collective. Testing a request that is not complete does that in
/// every MPI.
class HostProgress {
 public:
  HostProgress() noexcept {}
  HostProgress(const HostProgress&) = delete;
  HostProgress& operator=(const HostProgress&) = delete;

  ~HostProgress() {
    if (request_ == MPI_REQUEST_NULL) return;
    PMPI_Grequest_complete(request_);
    PMPI_Wait(&request_, MPI_STATUS_IGNORE);
  }

  /// Call it for each fruitless poll.
  void step() {
    if (++steps_ % polls_per_test != 0) return;
    if (request_ == MPI_REQUEST_NULL) {
      PMPI_Grequest_start([](void*, MPI_Status* status) { return status->MPI_ERROR = MPI_SUCCESS; },
                          [](void*) -> int { return MPI_SUCCESS; },
                          [](void*, int) -> int { return MPI_SUCCESS; }, nullptr, &request_);
    }
    int complete = 0;
    PMPI_Test(&request_, &complete, MPI_STATUS_IGNORE);
  }

 private:
  static constexpr unsigned polls_per_test = 8;

  MPI_Request request_ = MPI_REQUEST_NULL;
  unsigned steps_ = 0;
};

}  // namespace weft::mpi
