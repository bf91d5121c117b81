#pragma once

#include <mpi.h>

#include <cstdint>
#include <optional>

#include "plugin/mpi/message.hpp"
#include "plugin/mpi/runtime.hpp"
#include "weft/broadcast.hpp"

namespace weft::mpi {

/// Chooses the path of each broadcast on one communicator. The choice rests only on what all
/// ranks have in common: one rank's settings, the count of calls and the size in bytes.
class Communicator {
 public:
  Communicator(Runtime& runtime, MPI_Comm handle);

  /// False if the host MPI is to do it.
  bool broadcast(const Message& message, int root);
  void leave() { group_.reset(); }

 private:
  enum class Path : std::uint8_t {
    unknown,   ///< No broadcast yet.
    counting,  ///< Too few broadcasts for a group to pay.
    host,      ///< Multicast would not pay.
    multicast,
    fallen_back,
    refused,  ///< Multicast is required and does not work.
  };

  struct Policy {
    std::uint64_t required = 0;
    std::uint64_t min_nodes = 2;
    std::uint64_t min_calls = 1;
    std::uint64_t max_size = UINT64_MAX;
  };

  bool may_exchange() const { return within_world_ && runtime_.agreement().may_broadcast; }
  void adopt_policy(int root);
  void choose_path();
  void do_without_agreement();
  void multicast(const Message& message, std::size_t size, int root);
  [[noreturn]] void raise(Status status);

  Runtime& runtime_;
  MPI_Comm handle_;
  int rank_;
  int size_;
  bool within_world_ = true;
  Path path_ = Path::unknown;
  Policy policy_;
  std::uint64_t calls_ = 0;
  std::optional<BroadcastGroup> group_;
  bool failure_logged_ = false;
};

}  // namespace weft::mpi
