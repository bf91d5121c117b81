#include "plugin/ompi/osc/target.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/targets.hpp"

namespace weft::ompi {

Target::Target(Targets& targets, int rank, const WindowPart& part, const Mapped& mapped)
    : targets_(targets),
      rank_(rank),
      peer_(targets.communicator().peer(rank)),
      part_(part),
      mapped_(mapped) {}

void Target::begin() {
  targets_.on_begin();
  add_for_threads(unfinished_, 1);
}

void Target::finish(int code) {
  if (code != MPI_SUCCESS) targets_.on_error(code);
  add_for_threads(unfinished_, -1);
  targets_.on_end();  // Last, since the window may be freed after it.
}

void Target::end(Status status, const Receipt&) {
  finish(status == Status::ok ? MPI_SUCCESS : error_code(status));
}

int Target::error_code(Status status) const {
  return targets_.communicator().error_code(status, rank_);
}

void Target::throw_failure(Status status) const { throw MpiError{error_code(status)}; }

}  // namespace weft::ompi
