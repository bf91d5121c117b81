#pragma once

#include <memory>

#include "plugin/ompi/host/host.h"
#include "weft/team.hpp"

namespace weft::ompi {

/// As Messenger::open.
std::optional<std::uint64_t> identify_members(MPI_Comm communicator);

/// A team's messages, on one tag of its communicator.
class CommunicatorMessenger : public Messenger {
 public:
  virtual ~CommunicatorMessenger() = default;

  std::optional<std::uint64_t> open() final { return identify_members(communicator_); }
  /// The MPI error of the operation that has failed, if it tells more than the team does.
  virtual int error() = 0;

 protected:
  CommunicatorMessenger(MPI_Comm communicator, int tag) : communicator_(communicator), tag_(tag) {}

  MPI_Comm communicator_;
  int tag_;
};

/// On the native route, straight on the process's endpoint.
std::unique_ptr<CommunicatorMessenger> make_endpoint_messenger(MPI_Comm communicator, int tag);
/// Through any other pml.
std::unique_ptr<CommunicatorMessenger> make_pml_messenger(MPI_Comm communicator, int tag);

}  // namespace weft::ompi
