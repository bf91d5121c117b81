#include "plugin/ompi/osc/targets.hpp"

#include "plugin/ompi/error.hpp"

namespace weft::ompi {

Targets::Targets(MPI_Comm communicator, const Target& own)
    : communicator_(Communicator::of(communicator)),
      targets_(weft_host_remote_size(communicator)),
      unfinished_(targets_.size()) {
  check(PMPI_Allgather(&own, sizeof own, MPI_BYTE, targets_.data(), sizeof own, MPI_BYTE,
                       communicator));
}

// An epoch may hold any number of operations, but memory should not grow with it.
void Targets::begin(int rank) {
  constexpr std::size_t most_unfinished = 4096;
  Process::get().progress_until([this] { return all_unfinished_ < most_unfinished; });
  ++unfinished_[rank];
  ++all_unfinished_;
}

void Targets::end(int rank, int code) {
  if (code != MPI_SUCCESS) error_ = code;
  --unfinished_[rank];
  --all_unfinished_;  // Last, since the window may be freed after it.
}

void Targets::flush(int rank) {
  Process::get().progress_until([&] { return unfinished_[rank] == 0; });
  check(error_.exchange(MPI_SUCCESS));
}

void Targets::flush_all() {
  Process::get().progress_until([this] { return all_unfinished_ == 0; });
  check(error_.exchange(MPI_SUCCESS));
}

void Targets::throw_failure(Status status, int rank) const {
  throw MpiError{communicator_.error_code(status, rank)};
}

}  // namespace weft::ompi
