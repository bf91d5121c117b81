#pragma once

#include <mpi.h>

#include <cstddef>

namespace weft::mpi_test {

/// Owns a window over MPI_COMM_WORLD. Making and freeing it are collective.
class Window {
 public:
  explicit Window(MPI_Win made) : window_(made) {}
  Window(void* base, std::size_t size, int unit = 1) {
    MPI_Win_create(base, static_cast<MPI_Aint>(size), unit, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { MPI_Win_free(&window_); }

  MPI_Win get() const { return window_; }
  void fence() const { MPI_Win_fence(0, window_); }

  /// Runs `access` while holding `target`'s lock.
  template <typename Access>
  void locked(int kind, int target, Access access) const {
    MPI_Win_lock(kind, target, 0, window_);
    access();
    MPI_Win_unlock(target, window_);
  }

  /// Waits for all ranks, then makes what they wrote visible to this rank's loads.
  void settle(int rank) const {
    MPI_Barrier(MPI_COMM_WORLD);
    locked(MPI_LOCK_SHARED, rank, [] {});
    MPI_Barrier(MPI_COMM_WORLD);
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
};

}  // namespace weft::mpi_test
