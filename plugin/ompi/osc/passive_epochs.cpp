#include "plugin/ompi/osc/passive_epochs.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/remote_lock.hpp"

namespace weft::ompi {

bool PassiveEpochs::is_open() const {
  const std::lock_guard lock(mutex_);
  return all_ != Mode::none || !held_.empty();
}

bool PassiveEpochs::admit(int rank) {
  std::unique_lock lock(mutex_);
  if (all_ == Mode::unchecked || held_.contains(rank)) return true;
  if (all_ == Mode::none) return false;
  lock.unlock();
  acquire(rank, Mode::shared);
  return true;
}

void PassiveEpochs::acquire(int rank, Mode mode) {
  if (mode != Mode::unchecked) {
    RemoteLock(targets_, rank, RemoteLock::Word::window).lock(mode == Mode::exclusive);
  }
  std::unique_lock lock(mutex_);
  if (held_.try_emplace(rank, mode).second) return;
  lock.unlock();
  release(rank, mode);  // Another thread was faster.
}

void PassiveEpochs::release(int rank, Mode mode) {
  if (mode == Mode::unchecked) return;
  RemoteLock(targets_, rank, RemoteLock::Word::window).unlock(mode == Mode::exclusive);
}

void PassiveEpochs::lock(int rank, bool exclusive, int assertions) {
  std::unique_lock lock(mutex_);
  if (all_ != Mode::none || held_.contains(rank)) throw MpiError{MPI_ERR_RMA_SYNC};
  lock.unlock();
  const Mode checked = exclusive ? Mode::exclusive : Mode::shared;
  acquire(rank, (assertions & MPI_MODE_NOCHECK) != 0 ? Mode::unchecked : checked);
}

void PassiveEpochs::unlock(int rank) {
  std::unique_lock lock(mutex_);
  if (all_ != Mode::none || !held_.contains(rank)) throw MpiError{MPI_ERR_RMA_SYNC};
  const Mode mode = held_.extract(rank).mapped();
  lock.unlock();
  const int flushed = code_of([&] { targets_.flush(rank); });
  release(rank, mode);
  check(flushed);
}

void PassiveEpochs::lock_all(int assertions) {
  std::unique_lock lock(mutex_);
  if (all_ != Mode::none || !held_.empty()) throw MpiError{MPI_ERR_RMA_SYNC};
  all_ = (assertions & MPI_MODE_NOCHECK) != 0 ? Mode::unchecked : Mode::shared;
  lock.unlock();
  admit(targets_.communicator().rank());  // It may be accessed by plain loads and stores.
}

void PassiveEpochs::unlock_all() {
  std::unique_lock lock(mutex_);
  if (std::exchange(all_, Mode::none) == Mode::none) throw MpiError{MPI_ERR_RMA_SYNC};
  const std::map<int, Mode> held = std::exchange(held_, {});
  lock.unlock();
  const int flushed = code_of([&] { targets_.flush_all(); });
  for (const auto& [rank, mode] : held) release(rank, mode);
  check(flushed);
}

}  // namespace weft::ompi
