#pragma once

#include "plugin/ompi/coll/messenger.hpp"
#include "weft/team.hpp"

namespace weft::ompi {

/// A team of a communicator's ranks. Settings can differ between nodes, and ranks that chose
/// differently would hang, so it has the policy of rank 0.
class CommunicatorTeam {
 public:
  CommunicatorTeam(MPI_Comm communicator, int tag);

  /// The one that the communicator's collectives share, made at the first call.
  static CommunicatorTeam& of(MPI_Comm communicator, void** state) {
    // Open MPI's own tags start at -7. Some pmls have no room for long ones.
    constexpr int unused_tag = -5;
    if (*state == nullptr) *state = new CommunicatorTeam(communicator, unused_tag);
    return *static_cast<CommunicatorTeam*>(*state);
  }

  /// Whether all ranks have the component, and would take a broadcast of this size.
  static bool could_serve(MPI_Comm communicator, std::size_t size);

  Team& team() { return team_; }
  int rank() const { return rank_; }
  int error_code(Status status) { return status == Status::ok ? MPI_SUCCESS : explain(status); }

 private:
  int explain(Status status);

  int rank_;
  std::unique_ptr<CommunicatorMessenger> messenger_;
  Team team_;
  int failure_ = MPI_SUCCESS;
};

}  // namespace weft::ompi
