#include "plugin/ompi/osc/passive_epochs.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/remote_lock.hpp"

namespace weft::ompi {

bool PassiveEpochs::admit_under_lock_all(Target& target) {
  const LockMode mode = all_;
  if (mode == LockMode::none) return false;
  if (acquire(target, mode)) {
    const std::lock_guard lock(mutex_);
    held_for_all_.push_back(&target);
  }
  return true;
}

// False if another thread was faster.
bool PassiveEpochs::acquire(Target& target, LockMode mode) {
  if (mode != LockMode::unchecked) {
    RemoteLock(target, RemoteLock::Word::window).lock(mode == LockMode::exclusive);
  }
  LockMode before = LockMode::none;
  if (target.lock_mode().compare_exchange_strong(before, mode)) return true;
  release(target, mode);
  return false;
}

void PassiveEpochs::release(Target& target, LockMode mode) {
  if (mode == LockMode::unchecked) return;
  RemoteLock(target, RemoteLock::Word::window).unlock(mode == LockMode::exclusive);
}

void PassiveEpochs::lock(int rank, bool exclusive, int assertions) {
  Target& target = targets_[rank];
  const LockMode checked = exclusive ? LockMode::exclusive : LockMode::shared;
  if (all_ != LockMode::none || target.lock_mode() != LockMode::none ||
      !acquire(target, (assertions & MPI_MODE_NOCHECK) != 0 ? LockMode::unchecked : checked)) {
    throw MpiError{MPI_ERR_RMA_SYNC};
  }
  add_for_threads(single_locks_, 1);
}

void PassiveEpochs::unlock(int rank) {
  Target& target = targets_[rank];
  const LockMode mode =
      all_ == LockMode::none ? target.lock_mode().exchange(LockMode::none) : LockMode::none;
  if (mode == LockMode::none) throw MpiError{MPI_ERR_RMA_SYNC};
  add_for_threads(single_locks_, -1);
  const int flushed = code_of([&] { targets_.flush(target); });
  release(target, mode);
  check(flushed);
}

void PassiveEpochs::lock_all(int assertions) {
  if (is_open()) throw MpiError{MPI_ERR_RMA_SYNC};
  all_ = (assertions & MPI_MODE_NOCHECK) != 0 ? LockMode::unchecked : LockMode::shared;
  admit(targets_[targets_.communicator().rank()]);  // It may be accessed by plain loads and stores.
}

// A rank that has failed must not keep the locks on the others held.
void PassiveEpochs::unlock_all() {
  if (all_.exchange(LockMode::none) == LockMode::none) throw MpiError{MPI_ERR_RMA_SYNC};
  std::unique_lock lock(mutex_);
  const std::vector<Target*> held = std::exchange(held_for_all_, {});
  lock.unlock();
  int code = code_of([&] { targets_.flush_all(); });
  for (Target* target : held) {
    const int released =
        code_of([&] { release(*target, target->lock_mode().exchange(LockMode::none)); });
    if (code == MPI_SUCCESS) code = released;
  }
  check(code);
}

}  // namespace weft::ompi
