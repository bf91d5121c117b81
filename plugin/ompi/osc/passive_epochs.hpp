#pragma once

#include <map>
#include <mutex>

#include "plugin/ompi/osc/targets.hpp"

namespace weft::ompi {

/// The locks that this process holds on a window. Safe on any thread.
///
/// MPI_Win_lock_all takes a rank's lock only when that is first accessed, so it costs nothing for
/// the ranks that never are.
class PassiveEpochs {
 public:
  explicit PassiveEpochs(Targets& targets) : targets_(targets) {}

  bool is_open() const;
  /// Whether an epoch covers the rank. If so, its lock is held on return.
  bool admit(int rank);

  void lock(int rank, bool exclusive, int assertions);
  void unlock(int rank);
  void lock_all(int assertions);
  void unlock_all();

 private:
  enum class Mode : std::uint8_t { none, unchecked, shared, exclusive };

  void acquire(int rank, Mode mode);
  void release(int rank, Mode mode);

  Targets& targets_;
  mutable std::mutex mutex_;  // Never held while waiting: another thread may have to unlock first.
  std::map<int, Mode> held_;
  Mode all_ = Mode::none;
};

}  // namespace weft::ompi
