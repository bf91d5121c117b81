#pragma once

#include <vector>

#include "plugin/ompi/host/host.h"
#include "weft/team.hpp"

namespace weft::ompi {

/// A team's messages, on one tag of its communicator. They go through whichever pml the job has.
class PmlMessenger final : public Messenger {
 public:
  PmlMessenger(MPI_Comm communicator, int tag) : communicator_(communicator), tag_(tag) {}

  std::optional<std::uint64_t> open() override;
  void send(std::uint32_t member, std::span<const std::byte> bytes) override;
  void receive(std::uint32_t member, std::span<std::byte> bytes) override;
  Outcome test() override;
  void abandon() override;
  void progress() override;

  /// The pml's error, if an operation has had one.
  int error() const { return error_; }

 private:
  struct Operation {
    MPI_Request request;
    std::uint32_t member;
    std::optional<std::size_t> expected;  ///< For a receive.
  };

  void note(int code, const Operation& operation);
  void fail(int code, std::uint32_t member);

  MPI_Comm communicator_;
  int tag_;
  std::vector<Operation> operations_;
  Outcome outcome_;
  int error_ = MPI_SUCCESS;
  unsigned rounds_ = 0;
};

}  // namespace weft::ompi
