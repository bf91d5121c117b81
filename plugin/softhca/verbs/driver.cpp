#include "plugin/softhca/verbs/driver.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdarg>
#include <cstdio>

#include "plugin/softhca/host.hpp"
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

std::mutex start_mutex;
Driver* current_driver = nullptr;

void print_explanation(const char* format, va_list arguments) {
  if (fabric_base == nullptr || !fabric().configuration.explain) return;
  std::array<char, 512> text;
  std::vsnprintf(text.data(), text.size(), format, arguments);
  std::fprintf(stderr, "weft soft: process %d: %s\n", getpid(), text.data());
}

/// What a new thread is given, and how it tells that it has started.
struct Enrolment {
  Driver* driver;
  std::atomic<std::uint32_t> finished;
};

/// What a real HCA does while the program is busy or asleep.
void* run_engine(void* argument) {
  auto& enrolment = *static_cast<Enrolment*>(argument);
  Driver& driver = *enrolment.driver;
  pthread_setname_np(pthread_self(), "softhca-engine");
  increment_and_wake(enrolment.finished);
  for (;;) {
    const std::uint32_t rung = driver.process->doorbell;
    std::unique_lock lock(driver.mutex);
    route_async_events(driver);
    for (Context* context : driver.contexts) {
      for (CompletionQueue* queue : context->completion_queues) forward_notification(*queue);
    }
    driver.run_due_work();
    const Nanoseconds deadline = driver.engine_wakes_at = driver.next_due;
    const bool has_port_news = std::exchange(driver.has_port_news, false);
    lock.unlock();
    if (has_port_news) report_lost_memberships();
    wait_while(driver.process->doorbell, rung, deadline);
  }
}

/// Never waits for a lock once enrolled, so a requester that holds one can rely on it.
void* run_mailbox(void* argument) {
  auto& enrolment = *static_cast<Enrolment*>(argument);
  pthread_setname_np(pthread_self(), "softhca-memory");
  Process* process = nullptr;
  {
    const FabricLock lock;
    reap_dead_processes();
    process = enrolment.driver->process = enrol_process();
  }
  increment_and_wake(enrolment.finished);
  if (process != nullptr) serve_mailbox(*process);
  return nullptr;
}

// It waits for the thread, since one that is starting may hold a lock of a sanitizer's allocator,
// which a child that is forked just then would wait for in vain.
bool start_thread(void* (*function)(void*), Driver& driver) {
  static Enrolment enrolment;
  enrolment.driver = &driver;
  enrolment.finished = 0;
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, function, &enrolment) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (!started) return false;
  pthread_detach(thread);
  while (enrolment.finished == 0) wait_while(enrolment.finished, 0, forever);
  return true;
}

void describe_process(Driver& driver, std::uint32_t node) {
  Process& process = *driver.process;
  process.node = node;
  process.rank = host_rank();
  process.cookie = driver.cookie = now() * max_processes + process.index;
  process.cookie_address = reinterpret_cast<std::uint64_t>(&driver.cookie);
  // Ranks start in any order, so the index would give each run other losses.
  const std::uint64_t stream = process.rank >= 0 ? max_processes + process.rank : process.index;
  driver.random_state = fabric().configuration.seed * 0xD1342543DE82EF95 + (stream << 32);
}

// For the same reason, the engine stands still during a fork.
void before_fork() {
  start_mutex.lock();
  if (current_driver != nullptr) current_driver->mutex.lock();
}

void after_fork_in_parent() {
  if (current_driver != nullptr) {
    lose_registrations_to_child(*current_driver);
    current_driver->mutex.unlock();
  }
  start_mutex.unlock();
}

void after_fork_in_child() {
  if (current_driver != nullptr) {
    current_driver->inherited = true;
    current_driver->mutex.unlock();
  }
  current_driver = nullptr;
  start_mutex.unlock();
}

[[gnu::destructor]] void note_clean_exit() {
  if (current_driver == nullptr) return;
  current_driver->process->exited = true;
  // What was sent is on the wire, and arrives whatever becomes of the sender.
  const std::unique_lock lock(current_driver->mutex, std::try_to_lock);
  if (lock) release_held_datagrams(*current_driver, forever);
}

}  // namespace

double Driver::random() {
  // SplitMix64.
  std::uint64_t bits = random_state += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

void Driver::schedule(Nanoseconds time) {
  if (time < next_due) next_due = time;
  if (time >= engine_wakes_at) return;
  engine_wakes_at = time;
  increment_and_wake(process->doorbell);
}

void Driver::run_due_work() {
  const Nanoseconds time = now();
  Nanoseconds next = forever;
  std::erase_if(waiting_queue_pairs, [&](QueuePair* queue_pair) {
    next = std::min(next, run_waiting_requests(*this, *queue_pair, time));
    return queue_pair->waiting.empty();
  });
  next_due = std::min(next, release_held_datagrams(*this, time));
}

Driver* start_driver(std::uint32_t node) {
  [[maybe_unused]] static const int watching_forks =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  const std::lock_guard lock(start_mutex);
  if (current_driver != nullptr) return current_driver;

  auto driver = std::make_unique<Driver>();
  if (!start_thread(run_mailbox, *driver)) return Failure{EAGAIN};
  if (driver->process == nullptr) return refuse(ENOMEM, "the fabric has no room for a process");
  describe_process(*driver, node);
  if (!start_thread(run_engine, *driver)) return Failure{EAGAIN};
  // Under Yama, this lets the launcher's descendants, and no one else, reach this memory.
  prctl(PR_SET_PTRACER, fabric().launcher);
  return current_driver = driver.release();
}

Call::Call(ibv_context* verbs, Purpose purpose)
    : context(context_of(verbs)), driver(*context.driver) {
  if (driver.inherited) {
    error = refuse(EACCES, "a forked child may not use its parent's verbs objects");
    return;
  }
  lock = std::unique_lock(driver.mutex);
  ++driver.counters().control_calls;
  if (purpose == use && context.device().removed) error = refuse(EIO, "the device was removed");
}

void explain(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_explanation(format, arguments);
  va_end(arguments);
}

Failure refuse(int error, const char* format, ...) {
  if (current_driver != nullptr) ++current_driver->counters().refusals;
  va_list arguments;
  va_start(arguments, format);
  print_explanation(format, arguments);
  va_end(arguments);
  return {error};
}

}  // namespace weft::soft
