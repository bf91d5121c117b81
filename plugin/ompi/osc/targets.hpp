#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/target.hpp"

namespace weft::ompi {

/// The ranks of a window, and this process's unfinished operations on them. Safe on any thread.
class Targets {
 public:
  struct Own {
    WindowPart part;
    Target::Mapped mapped;
    bool is_allocated = false;  ///< The window's memory starts `mapped.shared`, on every rank.
  };

  /// Collective. The communicator is the window's own. Throws on all ranks if one has no part.
  Targets(MPI_Comm communicator, const Own& own);

  Communicator& communicator() const { return communicator_; }
  int count() const { return static_cast<int>(parts_.size()); }
  const WindowPart& part(int rank) const { return parts_[rank]; }
  [[gnu::always_inline]] Target& operator[](int rank) {
    Target* target = known(rank);
    return target != nullptr ? *target : open(rank);
  }

  /// These wait until the operations have taken effect, and throw if any has failed.
  [[gnu::always_inline]] void flush(const Target& target) {
    if (!target.is_idle()) await([&] { return target.is_idle(); });
    finish_flush();
  }
  void flush_all() {
    await([this] { return is_idle(); });
    finish_flush();
  }
  bool is_idle() const { return unfinished_ == 0; }

  // For Target.
  void on_begin() {
    if (unfinished_ >= most_unfinished) await([this] { return unfinished_ < most_unfinished; });
    add_for_threads(unfinished_, 1);
  }
  void on_error(int code) { error_ = code; }
  void on_end() { add_for_threads(unfinished_, -1); }

 private:
  /// An epoch may hold any number of operations, but memory should not grow with it.
  static constexpr std::size_t most_unfinished = 4096;

  /// Null if the rank has not been used yet.
  Target* known(int rank) const { return by_rank_[rank].load(std::memory_order_acquire); }
  [[gnu::cold]] Target& open(int rank);
  Target::Mapped map(int rank);
  template <typename Condition>
  [[gnu::noinline]] static void await(Condition holds) {
    Process::get().progress_until(holds);
  }
  [[gnu::always_inline]] void finish_flush() {
    std::atomic_thread_fence(std::memory_order_seq_cst);  // For stores to mapped memory.
    if (error_.load(std::memory_order_relaxed) != MPI_SUCCESS) check(error_.exchange(MPI_SUCCESS));
  }

  Communicator& communicator_;
  Own own_;
  std::vector<WindowPart> parts_;
  std::vector<std::atomic<Target*>> by_rank_;
  std::atomic<std::size_t> unfinished_{0};
  std::atomic<int> error_{MPI_SUCCESS};

  std::mutex mutex_;  // Guards the rest.
  std::map<int, SharedMemory::Handle> neighbours_;
  std::deque<SharedMemory> mappings_;
  std::deque<Target> used_;
};

}  // namespace weft::ompi
