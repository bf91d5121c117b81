#include "core/base/service_thread.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/base/background_thread.hpp"
#include "core/base/descriptor.hpp"
#include "core/base/error.hpp"
#include "core/base/log.hpp"

namespace weft::service {
namespace {

std::atomic<std::uint64_t> forks{0};
std::atomic<std::uint64_t> last_watch_id{0};

class Loop {
 public:
  /// Never destroyed: the thread runs until the process ends.
  static Loop& instance() { return *current(); }

  Result<> add(std::uint64_t id, int descriptor, std::function<void()> callback, bool edge) {
    const std::lock_guard lock(mutex_);
    if (auto running = start(); !running) return running;
    if (descriptor >= 0) {
      if (auto watched = watch(descriptor, id, edge); !watched) return watched;
    }
    entries_[id] = {descriptor, never,
                    std::make_shared<std::function<void()>>(std::move(callback))};
    return {};
  }

  bool is_this_thread() {
    const std::lock_guard lock(mutex_);
    return ::pthread_equal(::pthread_self(), thread_) != 0;
  }

  void remove(std::uint64_t id) {
    std::unique_lock lock(mutex_);
    const auto found = entries_.find(id);
    if (found == entries_.end()) return;
    if (found->second.descriptor >= 0) {
      ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, found->second.descriptor, nullptr);
    }
    deadlines_.erase({found->second.deadline, id});
    entries_.erase(found);
    if (::pthread_equal(::pthread_self(), thread_) == 0) {
      finished_.wait(lock, [&] { return calling_ != id; });
    }
  }

  void schedule(std::uint64_t id, Time time, bool rearm) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(id);
    if (found == entries_.end()) return;
    deadlines_.erase({std::exchange(found->second.deadline, time), id});
    if (time != never) deadlines_.emplace(time, id);
    if (rearm) armed_for_ = never;
    arm_timer();
  }

 private:
  struct Entry {
    int descriptor;
    Time deadline;
    std::shared_ptr<std::function<void()>> callback;  // Shared, as a callback may end its watch.
  };
  static constexpr std::uint64_t timer_id = 0;

  static Loop*& current() {
    static Loop* loop = [] {
      ::pthread_atfork(nullptr, nullptr, [] {
        ++forks;
        current() = new Loop(current());
      });
      return new Loop(nullptr);
    }();
    return loop;
  }

  explicit Loop(Loop* parents) : parents_(parents) { static_cast<void>(parents_); }

  Result<> watch(int descriptor, std::uint64_t id, bool edge) {
    epoll_event event{.events = EPOLLIN | (edge ? EPOLLET : 0U), .data = {.u64 = id}};
    if (::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0) return {};
    return fail_errno(errno, "the service thread cannot watch a descriptor");
  }

  Result<> start() {
    if (started_) return {};
    poller_ = Descriptor(::epoll_create1(EPOLL_CLOEXEC));
    timer_ = Descriptor(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (!poller_ || !timer_) return fail_errno(errno, "no descriptor for the service thread");
    if (auto watched = watch(timer_.get(), timer_id, true); !watched) return watched;

    const auto thread = start_background_thread(
        "weft-service", [](void* loop) -> void* { static_cast<Loop*>(loop)->run(); }, this);
    if (!thread) return fail(thread);
    thread_ = *thread;
    started_ = true;
    return {};
  }

  void arm_timer() {
    if (deadlines_.empty() || deadlines_.begin()->first >= armed_for_) return;
    armed_for_ = deadlines_.begin()->first;
    const std::int64_t nanoseconds =
        std::max<std::int64_t>(1, std::chrono::nanoseconds(armed_for_.time_since_epoch()).count());
    const itimerspec when{.it_value = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
    ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
  }

  [[noreturn]] void run() {
    std::array<epoll_event, 16> events{};
    for (;;) {
      const int count = ::epoll_wait(poller_.get(), events.data(), events.size(), -1);
      std::unique_lock lock(mutex_);
      for (int i = 0; i < count; ++i) {
        if (events[i].data.u64 == timer_id) {
          call_due(lock);
        } else {
          call(events[i].data.u64, lock);
        }
      }
    }
  }

  void call_due(std::unique_lock<std::mutex>& lock) {
    const Time now = Clock::now();
    // Bounded, so that a watch that is always due cannot starve the descriptors.
    for (std::size_t left = deadlines_.size();
         left > 0 && !deadlines_.empty() && deadlines_.begin()->first <= now; --left) {
      const std::uint64_t id = deadlines_.extract(deadlines_.begin()).value().second;
      entries_.at(id).deadline = never;
      call(id, lock);
    }
    armed_for_ = never;
    arm_timer();
  }

  void call(std::uint64_t id, std::unique_lock<std::mutex>& lock) {
    const auto found = entries_.find(id);
    if (found == entries_.end()) return;
    const auto callback = found->second.callback;
    calling_ = id;
    lock.unlock();
    try {
      (*callback)();
    } catch (const std::exception& error) {
      log_line(LogLevel::error, error.what());
    }
    lock.lock();
    calling_ = 0;
    finished_.notify_all();
  }

  Loop* parents_;  // Abandoned by a fork; kept reachable for leak checkers.
  std::mutex mutex_;
  std::condition_variable finished_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::set<std::pair<Time, std::uint64_t>> deadlines_;
  Descriptor poller_;
  Descriptor timer_;
  Time armed_for_ = never;
  std::uint64_t calling_ = 0;
  pthread_t thread_{};
  bool started_ = false;
};

}  // namespace

Watch::Watch(int descriptor, std::function<void()> callback, Trigger trigger)
    : id_(++last_watch_id),
      started_(
          Loop::instance().add(id_, descriptor, std::move(callback), trigger == Trigger::edge)) {}

Watch::Watch(Watch&& other) noexcept
    : id_(std::exchange(other.id_, 0)), started_(std::move(other.started_)) {}

Watch& Watch::operator=(Watch&& other) noexcept {
  std::swap(id_, other.id_);
  std::swap(started_, other.started_);
  return *this;
}

Watch::~Watch() { stop(); }

void Watch::stop() const {
  if (id_ != 0) Loop::instance().remove(id_);
}

void Watch::wake_at(Time time) const { Loop::instance().schedule(id_, time, false); }

void Watch::sleep_until(Time time) const { Loop::instance().schedule(id_, time, true); }

bool is_this_thread() { return Loop::instance().is_this_thread(); }

std::uint64_t process_generation() {
  Loop::instance();
  return forks.load(std::memory_order_relaxed);
}

}  // namespace weft::service
