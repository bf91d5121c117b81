#pragma once

#include <atomic>
#include <vector>

#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {

/// What a rank tells the others of its part of a window.
struct Target {
  RegionKey memory = 0;
  RegionKey locks = 0;
  std::uint64_t size = 0;  ///< Unlimited in a dynamic window, whose owner checks each access.
  std::uint64_t unit = 1;
};

/// The ranks of a window, and this process's unfinished operations on each. Safe on any thread.
class Targets {
 public:
  /// Collective. The communicator is the window's own.
  Targets(MPI_Comm communicator, const Target& own);

  Communicator& communicator() const { return communicator_; }
  int count() const { return static_cast<int>(targets_.size()); }
  const Target& operator[](int rank) const { return targets_[rank]; }

  void begin(int rank);
  /// An error is kept for the next flush.
  void end(int rank, int code);
  /// These wait until the operations have taken effect, and throw if any has failed.
  void flush(int rank);
  void flush_all();

  /// Runs one operation by `start(peer, context)`, and waits for it. Throws if it fails.
  template <typename Start>
  void run(int rank, Start start) {
    const PeerId peer = communicator_.peer(rank);
    const Status status = Waiter().run([&](void* context) { return start(peer, context); });
    if (status != Status::ok) throw_failure(status, rank);
  }

 private:
  [[noreturn]] void throw_failure(Status status, int rank) const;

  Communicator& communicator_;
  std::vector<Target> targets_;
  std::vector<std::atomic<std::uint32_t>> unfinished_;
  std::atomic<std::size_t> all_unfinished_{0};
  std::atomic<int> error_{MPI_SUCCESS};
};

}  // namespace weft::ompi
