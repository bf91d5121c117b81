#pragma once

#include <mutex>
#include <vector>

#include "plugin/ompi/osc/targets.hpp"

namespace weft::ompi {

/// The locks that this process holds on a window. Safe on any thread.
///
/// MPI_Win_lock_all takes a rank's lock only when that is first accessed, so it costs nothing for
/// the ranks that never are.
class PassiveEpochs {
 public:
  explicit PassiveEpochs(Targets& targets) : targets_(targets) {}

  bool is_open() const { return all_ != LockMode::none || single_locks_ != 0; }
  /// Whether an epoch covers the target. If so, its lock is held on return.
  [[gnu::always_inline]] bool admit(Target& target) {
    return target.lock_mode() != LockMode::none || admit_under_lock_all(target);
  }

  void lock(int rank, bool exclusive, int assertions);
  void unlock(int rank);
  void lock_all(int assertions);
  void unlock_all();

 private:
  bool admit_under_lock_all(Target& target);
  static bool acquire(Target& target, LockMode mode);
  static void release(Target& target, LockMode mode);

  Targets& targets_;
  std::atomic<LockMode> all_{LockMode::none};
  std::atomic<int> single_locks_{0};
  std::mutex mutex_;  // Never held while waiting: another thread may have to unlock first.
  std::vector<Target*> held_for_all_;
};

}  // namespace weft::ompi
