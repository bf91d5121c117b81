#include "core/msg/async_progress.hpp"

#include <sys/eventfd.h>

#include <algorithm>

namespace weft::msg {
namespace {

constexpr Duration first_check = CheckSchedule::shortest;
/// How long the application has to show that it polls, once something needs the worker.
constexpr Duration glance = std::chrono::microseconds(50);
constexpr Duration first_blocked_retry = std::chrono::microseconds(50);
constexpr Duration longest_blocked_retry = std::chrono::milliseconds(20);
/// Bounds how long other endpoints, and an application that comes back, wait for their turn.
constexpr Duration longest_turn = std::chrono::microseconds(200);

}  // namespace

Result<> AsyncProgress::start() {
  wake_up_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_up_) return fail_errno(errno, "cannot create an eventfd (see `ulimit -n`)");
  const std::lock_guard lock(service_mutex_);
  timer_ = service::Watch(-1, [this] { check(); });
  if (!timer_.started()) return timer_.started();
  running_ = true;
  for (const int descriptor : worker_.transport().descriptors()) {
    watches_.emplace_back(
        descriptor, [this] { on_readable(); }, service::Watch::Trigger::edge);
    if (!watches_.back().started()) return watches_.back().started();
  }
  timer_.wake_at(Clock::now() + first_check);
  return {};
}

void AsyncProgress::stop() {
  std::unique_lock lock(service_mutex_);
  running_ = false;
  lock.unlock();
  watches_.clear();
}

void AsyncProgress::summon() {
  const std::lock_guard lock(service_mutex_);
  if (!running_) return;
  worker_.want_tick();
  if (covering_.load()) return cover();
  // The application may share this thread's core, so only a sleep shows whether it polls.
  if (const Time now = Clock::now(); now >= glance_ends_) {
    rounds_seen_ = worker_.rounds();
    timer_.wake_at(glance_ends_ = now + glance);
  }
}

void AsyncProgress::on_readable() {
  worker_.transport().note_readable();
  summon();
}

void AsyncProgress::check() {
  const std::lock_guard lock(service_mutex_);
  if (!running_) return;
  checks_soon_.store(false);
  const std::uint64_t rounds = worker_.rounds();
  if (covering_.load() || std::exchange(rounds_seen_, rounds) == rounds) return cover();
  worker_.want_tick();
  timer_.wake_at(checks_.after_progress(Clock::now()));
}

bool AsyncProgress::on_tick(Time now) {
  if (covering_.load()) return false;
  if (!checks_.is_near(now)) return true;
  const std::unique_lock lock(service_mutex_, std::try_to_lock);
  if (lock && running_) timer_.sleep_until(checks_.postpone(now));
  return true;
}

void AsyncProgress::check_soon() {
  if (checks_soon_.load(std::memory_order_relaxed) || covering_.load()) return;
  const std::unique_lock lock(service_mutex_, std::try_to_lock);
  if (!lock || !running_) return;
  checks_soon_.store(true);
  rounds_seen_ = worker_.rounds();
  checks_.restart();
  timer_.wake_at(Clock::now() + first_check / 2);
}

void AsyncProgress::cover() {
  const std::unique_lock taken(lock_, std::try_to_lock);
  if (!taken) return timer_.wake_at(Clock::now() + first_check);
  covering_.store(true);
  Time wake = Clock::now();
  try {
    const Time until = wake + longest_turn;
    worker_.want_tick();
    while (worker_.progress() && Clock::now() < until) blocked_retry_ = {};
    wake = next_wake(Clock::now());
  } catch (const std::exception& error) {
    worker_.fail_all(error.what());
  }
  signal_events();
  rounds_seen_ = worker_.rounds();
  checks_.restart();
  timer_.wake_at(wake);
}

Time AsyncProgress::next_wake(Time now) {
  const Time deadline = worker_.prepare_sleep(now);
  if (!worker_.is_blocked()) return deadline;
  blocked_retry_ = std::clamp(2 * blocked_retry_, first_blocked_retry, longest_blocked_retry);
  return std::min(deadline, now + blocked_retry_);
}

void AsyncProgress::signal_events() {
  if (!waiting_ || !worker_.completions().take_events()) return;
  waiting_ = false;
  ::eventfd_write(wake_up_.get(), 1);
}

void AsyncProgress::prepare_wait() {
  eventfd_t count = 0;
  if (!std::exchange(waiting_, true)) ::eventfd_read(wake_up_.get(), &count);
  worker_.completions().take_events();
  blocked_retry_ = {};
  hand_over_ = true;
}

AsyncProgress::Visit::Visit(AsyncProgress& async) : async_(async) { async_.lock_.lock(); }

AsyncProgress::Visit::~Visit() {
  AsyncProgress& self = async_;
  const std::lock_guard lock(self.lock_, std::adopt_lock);
  if (std::exchange(self.hand_over_, false)) {
    self.covering_.store(true);
    self.timer_.wake_at(Clock::now());
  } else if (self.covering_.exchange(false)) {
    self.worker_.transport().wake();
    self.timer_.wake_at(Clock::now() + first_check);
  }
  self.signal_events();
  // A sleeper must hear of what this thread's later calls complete, too.
  if (!self.waiting_) self.lock_.restore_bias();
}

}  // namespace weft::msg
