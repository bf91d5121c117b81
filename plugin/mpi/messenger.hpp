#pragma once

#include <mpi.h>

#include <optional>
#include <vector>

#include "plugin/mpi/host.hpp"
#include "plugin/mpi/runtime.hpp"
#include "weft/team.hpp"

namespace weft::mpi {

/// A team's messages. All teams share one private copy of MPI_COMM_WORLD, since an MPI may have few
/// contexts, and each rank names the tag on which it receives for this one.
class HostMessenger final : public Messenger {
 public:
  HostMessenger(Runtime& runtime, MPI_Comm communicator)
      : runtime_(runtime), communicator_(communicator) {}
  ~HostMessenger() {
    if (tag_ && !has_failed_) runtime_.give_back_tag(*tag_);
  }

  std::optional<std::uint64_t> open() override;
  /// Waits until the other ranks have called open too.
  void await_others();
  void send(std::uint32_t member, std::span<const std::byte> bytes) override;
  void receive(std::uint32_t member, std::span<std::byte> bytes) override;
  Outcome test() override;
  void abandon() override;
  void progress() override;
  /// Call after each collective.
  void end_progress() { progress_.reset(); }

 private:
  struct Operation {
    MPI_Request request = MPI_REQUEST_NULL;
    std::uint32_t member = 0;
    std::optional<int> expected = {};  ///< For a receive.
  };
  struct Send {
    std::uint32_t member = 0;
    std::span<const std::byte> bytes;
  };

  bool knows_tags();
  void explain_obstacle();
  void note(int code, const Operation& operation);

  Runtime& runtime_;
  MPI_Comm communicator_;
  std::optional<int> tag_;
  std::uint64_t members_ = 0;
  std::vector<int> world_ranks_;
  std::vector<int> tags_;
  MPI_Request tag_exchange_ = MPI_REQUEST_NULL;
  std::vector<Send> early_sends_;  ///< They wait for that.
  std::vector<Operation> operations_;
  Outcome outcome_;
  std::optional<HostProgress> progress_;
  bool has_failed_ = false;  ///< Messages may then still come on its tag.
  bool has_explained_ = false;
};

}  // namespace weft::mpi
