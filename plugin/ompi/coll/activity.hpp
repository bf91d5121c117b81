#pragma once

#include <atomic>
#include <cstdint>

#include "plugin/ompi/host/host.h"
#include "weft/monitor.hpp"
#include "weft/team.hpp"

namespace weft::ompi {

/// Which collectives a communicator has entered, whoever serves them. One thread at a time writes
/// it, and any may read it.
class CollectiveActivity {
 public:
  /// Gives what to pass to leave: Open MPI builds some collectives from others.
  const char* enter(const char* name) {
    increment(calls_);
    increment(all_calls_);
    const char* outer = collective();
    if (outer == nullptr) collective_.store(name, std::memory_order_relaxed);
    return outer;
  }
  void leave(const char* outer) { collective_.store(outer, std::memory_order_relaxed); }
  void add_pending(int change) { pending_.fetch_add(change, std::memory_order_relaxed); }

  std::uint64_t calls() const { return calls_.load(std::memory_order_relaxed); }
  const char* collective() const { return collective_.load(std::memory_order_relaxed); }
  std::uint32_t pending() const { return pending_.load(std::memory_order_relaxed); }

  /// While it exists, this thread is in a call of `team`.
  class Running {
   public:
    Running(const Team& team, MPI_Comm communicator) : team_(team), communicator_(communicator) {
      running_ = this;
    }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() { running_ = nullptr; }

   private:
    friend CollectiveActivity;
    const Team& team_;
    MPI_Comm communicator_;
  };

  /// Only the thread that waits learns for whom.
  static JobView::Collectives of_process() {
    JobView::Collectives collectives{all_calls_.load(std::memory_order_relaxed)};
    if (const auto member = running_ != nullptr ? running_->team_.awaited() : std::nullopt) {
      collectives.awaited = static_cast<std::uint32_t>(
          weft_host_name_of(running_->communicator_, static_cast<int>(*member)));
    }
    return collectives;
  }

 private:
  /// Without a locked instruction. Threads may lose each other's counts of all calls.
  static void increment(std::atomic<std::uint64_t>& count) {
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  static inline std::atomic<std::uint64_t> all_calls_{0};
  static inline thread_local const Running* running_ = nullptr;

  std::atomic<std::uint64_t> calls_{0};
  std::atomic<const char*> collective_{nullptr};
  std::atomic<std::uint32_t> pending_{0};
};

}  // namespace weft::ompi
