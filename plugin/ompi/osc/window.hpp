#pragma once

#include <cstdlib>

#include "plugin/ompi/osc/active_epochs.hpp"
#include "plugin/ompi/osc/passive_epochs.hpp"
#include "plugin/ompi/osc/remote_lock.hpp"

namespace weft::ompi {

/// Memory that peers may read and write for as long as this lives.
class ExposedMemory {
 public:
  ExposedMemory(void* start, std::size_t size);
  ExposedMemory(const ExposedMemory&) = delete;
  ExposedMemory& operator=(const ExposedMemory&) = delete;
  ~ExposedMemory() { std::ignore = Process::get().regions().withdraw(key_); }

  RegionKey key() const { return key_; }

 private:
  RegionKey key_;
};

/// A window. Its owner's endpoint serves the accesses, from the service thread if need be.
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
  void admit(int rank);
  void attach(void* start, std::size_t size);
  void detach(const void* start);

 private:
  struct FreeCommunicator {
    void operator()(MPI_Comm communicator) const { weft_host_free_communicator(communicator); }
  };
  struct FreeMemory {
    void operator()(void* memory) const { std::free(memory); }
  };

  MPI_Win handle_;
  bool is_dynamic_;
  std::unique_ptr<std::remove_pointer_t<MPI_Comm>, FreeCommunicator> communicator_;
  std::unique_ptr<void, FreeMemory> allocated_;
  void* base_;
  RemoteLock::Words lock_words_{};
  ExposedMemory memory_;
  ExposedMemory locks_;
  Targets targets_;
  ActiveEpochs active_{targets_};
  PassiveEpochs passive_{targets_};
};

}  // namespace weft::ompi
