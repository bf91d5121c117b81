#pragma once

#include <algorithm>
#include <vector>

#include "plugin/ompi/osc/targets.hpp"

namespace weft::ompi {

/// Synchronisation in which the target takes part: fences, and post, start, complete and wait.
/// It uses empty messages on the window's communicator.
class ActiveEpochs {
 public:
  explicit ActiveEpochs(Targets& targets) : targets_(targets) {}

  bool admits(int rank) const {
    return fenced_ || (accessing_ && std::ranges::binary_search(accessed_, rank));
  }
  bool is_accessing() const { return accessing_; }
  /// A fence opens an epoch only if no other kind follows it.
  void leave_fence() { fenced_.store(false, std::memory_order_relaxed); }

  /// Works during MPI_Finalize too, which frees the windows that are left.
  void barrier();
  void fence(int assertions);
  void start(MPI_Group group, int assertions);
  void complete();
  void post(MPI_Group group, int assertions);
  void wait();
  bool test();

 private:
  enum Tag { barrier_tag, posted_tag, completed_tag };

  std::vector<int> ranks_of(MPI_Group group) const;
  void notify(int rank, Tag tag);
  void await(int rank, Tag tag);

  Targets& targets_;
  std::atomic<bool> fenced_{false};
  std::atomic<bool> accessing_{false};
  std::vector<int> accessed_;  // Sorted.
  bool exposing_ = false;
  std::vector<MPI_Request> completions_;
};

}  // namespace weft::ompi
