#pragma once

#include <atomic>
#include <optional>

#include "plugin/ompi/directory.hpp"
#include "plugin/ompi/host/host.h"
#include "plugin/ompi/job_view.hpp"
#include "weft/endpoint.hpp"

namespace weft::ompi {

/// The context of every operation on the process's endpoint.
class Completer {
 public:
  /// Called from progress, on any of the application's threads.
  virtual void end(Status status, const Receipt& receipt) = 0;

  void* context() { return this; }

 protected:
  ~Completer() = default;
};

/// The process's one endpoint, which messages and windows share.
class Process {
 public:
  /// Exists between the pml's initialisation and its end.
  static Process& get() { return *open_; }
  static bool is_open() { return open_ != nullptr; }
  static Result<> open(bool threaded);
  static void close();
  /// Whether the application may call from several threads at once.
  static bool is_threaded() { return threaded_; }

  Endpoint& endpoint() { return *endpoint_; }
  RegionTable& regions() { return regions_; }
  Directory& directory() { return directory_; }

  /// Ends the operations that have completed, and gives how many.
  [[gnu::always_inline]] std::size_t progress() {
    Uninitialised<Receipt> receipts;
    const std::size_t count = endpoint_->poll_receipts(receipts.items);
    if (count == Endpoint::needs_poll) [[unlikely]]
      return progress_fully();
    for (std::size_t i = 0; i != count; ++i) {
      static_cast<Completer*>(receipts.items[i].context)->end(Status::ok, receipts.items[i]);
    }
    return count;
  }

  /// Now and then it runs the rest of Open MPI too, on which a peer may depend.
  [[gnu::always_inline]] void progress_in_turn(unsigned round) {
    if (round % rounds_per_host_turn == 0) [[unlikely]] {
      weft_host_progress();
    } else {
      progress();
    }
  }
  template <typename Condition>
  [[gnu::always_inline]] void progress_until(Condition holds) {
    for (unsigned round = 1; !holds(); ++round) progress_in_turn(round);
  }

  /// Repeats `start` while the endpoint has no room, and gives its last status.
  template <typename Start>
  [[gnu::always_inline]] Status insist(Start start) {
    Status status = start();
    while (status == Status::again) [[unlikely]] {
        weft_host_progress();
        status = start();
      }
    return status;
  }

  /// The MPI error for an operation with `peer` that has failed.
  int error_code(Status status, PeerId peer);

 private:
  static constexpr unsigned rounds_per_host_turn = 32;

  /// Room for one poll's results. Clearing it would cost more than the poll.
  template <typename Entry>
  union Uninitialised {
    Uninitialised() {}
    std::array<Entry, 32> items;
  };

  std::size_t progress_fully();

  static inline Process* open_ = nullptr;
  static inline bool threaded_ = false;

  std::optional<Endpoint> endpoint_;
  Directory directory_;
  RegionTable regions_;
  MpiJobView view_;
  std::optional<Monitor> monitor_;
};

/// Gives the new count. It takes a locked instruction only if there may be other threads.
template <typename Count>
[[gnu::always_inline]] inline Count add_for_threads(std::atomic<Count>& count, int change) {
  if (Process::is_threaded()) return count.fetch_add(change, std::memory_order_acq_rel) + change;
  const Count changed = count.load(std::memory_order_relaxed) + change;
  count.store(changed, std::memory_order_relaxed);
  return changed;
}

/// An operation for which its caller waits.
class Waiter final : public Completer {
 public:
  void end(Status ended, const Receipt& received) override {
    status = ended;
    length = received.length;
    tag = received.tag;
    data = received.data;
    ended_.store(true, std::memory_order_release);
  }
  bool has_ended() const { return ended_.load(std::memory_order_acquire); }
  [[gnu::always_inline]] Status wait() {
    Process::get().progress_until([this] { return has_ended(); });
    return status;
  }
  /// Starts the operation by `begin(context)`. An earlier one must have ended.
  template <typename Begin>
  [[gnu::always_inline]] void start(Begin begin) {
    ended_.store(false, std::memory_order_relaxed);
    const Status started = Process::get().insist([&] { return begin(context()); });
    if (started != Status::ok) [[unlikely]]
      end(started, {});
  }
  template <typename Begin>
  [[gnu::always_inline]] Status run(Begin begin) {
    start(begin);
    return wait();
  }

  Status status = Status::ok;
  std::size_t length = 0;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;

 private:
  std::atomic<bool> ended_{false};
};

}  // namespace weft::ompi
