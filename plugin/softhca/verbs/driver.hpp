// The software HCA's state in one process, and what every verb does on entry and on refusal.
#pragma once

#include <map>
#include <mutex>

#include "plugin/softhca/verbs/datagram.hpp"
#include "plugin/softhca/verbs/objects.hpp"

namespace weft::soft {

struct Driver {
  std::mutex mutex;
  Process* process = nullptr;
  std::uint64_t cookie = 0;
  bool inherited = false;  ///< Set in a forked child, which gets a driver of its own.
  std::vector<Context*> contexts;
  bool has_port_news = false;  ///< Which librdmacm's ids have yet to hear.

  std::vector<std::uint32_t> free_keys;
  std::uint32_t used_region_slots = 0;

  std::vector<QueuePair*> waiting_queue_pairs;
  std::multimap<Nanoseconds, HeldDatagram> held_datagrams;
  GroupCache groups;
  std::atomic<Nanoseconds> next_due = forever;
  Nanoseconds engine_wakes_at = forever;
  std::uint64_t random_state = 0;

  ProcessCounters& counters() const { return process->counters; }
  Counter& objects(ObjectKind kind) const {
    return counters().objects[static_cast<std::size_t>(kind)];
  }

  /// From 0 up to 1, in a sequence that follows from the fabric's seed.
  double random();
  bool chance(double probability) { return probability > 0 && random() < probability; }

  /// Has `run_due_work` called at `time`, whether or not the program polls.
  void schedule(Nanoseconds time);
  void run_due_work();
};

/// The process's driver, started on first use. Null with errno set if the fabric is full.
Driver* start_driver(std::uint32_t node);

/// Holds the driver's mutex for one call of the control path.
class Call {
 public:
  enum Purpose { use, teardown };

  explicit Call(ibv_context* context, Purpose purpose = use);

  /// Nonzero if the call may not go on: the device is gone, or belongs to the parent process.
  int error = 0;
  Context& context;
  Driver& driver;
  std::unique_lock<std::mutex> lock;
};

/// Says on standard error, if asked to, why something was refused, dropped or failed.
[[gnu::cold, gnu::format(printf, 1, 2)]] void explain(const char* format, ...);

/// An error number, in the form in which a verb returns it.
struct Failure {
  int error;

  operator int() const { return errno = error; }
  template <typename T>
  operator T*() const {
    errno = error;
    return nullptr;
  }
  int minus_one() const {
    errno = error;
    return -1;
  }
};

/// Counts and explains a refused call.
[[gnu::cold, gnu::format(printf, 2, 3)]] Failure refuse(int error, const char* format, ...);

}  // namespace weft::soft
