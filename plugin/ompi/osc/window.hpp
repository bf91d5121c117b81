#pragma once

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/active_epochs.hpp"
#include "plugin/ompi/osc/passive_epochs.hpp"
#include "plugin/ompi/osc/remote_lock.hpp"

namespace weft::ompi {

/// Memory that peers may read and write for as long as this lives.
class ExposedMemory {
 public:
  ExposedMemory(void* start, std::size_t size, SharedMemory& guard, Pinning pinning);
  ExposedMemory(const ExposedMemory&) = delete;
  ExposedMemory& operator=(const ExposedMemory&) = delete;
  ~ExposedMemory() { std::ignore = Process::get().regions().withdraw(key_); }

  RegionKey key() const { return key_; }

 private:
  RegionKey key_;
};

/// A window. Its memory is a pinned region. Its lock words, and the memory too if Weft allocates
/// it, are shared with the ranks of the node.
class Window {
 public:
  struct Options {
    MPI_Win handle;
    MPI_Comm communicator;
    int flavor;
    void* base;
    std::size_t size;
    int unit;
    std::size_t alignment;  ///< Of an allocated window.
  };

  /// Collective.
  explicit Window(const Options& options);
  static Window& of(MPI_Win handle) {
    return *static_cast<Window*>(weft_host_window_state(handle));
  }

  MPI_Win handle() const { return handle_; }
  void* base() const { return base_; }
  Targets& targets() { return targets_; }
  ActiveEpochs& active() { return active_; }
  PassiveEpochs& passive() { return passive_; }

  /// Throws unless an epoch allows an access to the rank.
  [[gnu::always_inline]] Target& admit(int rank) {
    Target& target = targets_[rank];
    if (!passive_.admit(target) && !active_.admits(rank)) throw MpiError{MPI_ERR_RMA_SYNC};
    return target;
  }
  /// Throws outside a passive epoch. A program may flush in a loop until a peer has changed its
  /// memory, so flushes with nothing to wait for make progress too. Not each does: that would cost
  /// more than a store to mapped memory.
  [[gnu::always_inline]] void prepare_flush(bool is_idle) {
    constexpr unsigned flushes_per_progress = 32;
    if (!passive_.is_open()) throw MpiError{MPI_ERR_RMA_SYNC};
    if (is_idle && add_for_threads(idle_flushes_, 1) % flushes_per_progress == 0) make_progress();
  }
  void attach(void* start, std::size_t size);
  void detach(const void* start);

 private:
  struct FreeCommunicator {
    void operator()(MPI_Comm communicator) const { weft_host_free_communicator(communicator); }
  };

  [[gnu::noinline]] static void make_progress();

  MPI_Win handle_;
  bool is_dynamic_;
  std::unique_ptr<std::remove_pointer_t<MPI_Comm>, FreeCommunicator> communicator_;
  SharedMemory shared_;
  void* base_;
  ExposedMemory memory_;
  ExposedMemory locks_;
  Targets targets_;
  ActiveEpochs active_{targets_};
  PassiveEpochs passive_{targets_};
  std::atomic<unsigned> idle_flushes_{0};
};

}  // namespace weft::ompi
