// Counts a communicator's calls, forms its team, and runs one call after another.
#include "weft/team.hpp"

#include <limits>
#include <thread>

#include "core/base/clock.hpp"
#include "core/base/log.hpp"
#include "core/base/ring.hpp"
#include "core/coll/collectives.hpp"
#include "core/coll/forming.hpp"

namespace weft {

using coll::Route;
using Kind = Collective::Kind;

class Team::Impl {
 public:
  Impl(std::shared_ptr<TeamPool::Impl> pool, const TeamOptions& options)
      : pool_(std::move(pool)), options_(options), context_(*options.messenger, options.policy) {}

  ~Impl() {
    const bool is_kept = !task_ && !context_.failed() && members_ != 0;
    task_ = {};
    if (seat_ != nullptr)
      pool_->give_back(*seat_, is_kept ? coll::Seat::State::free : coll::Seat::State::retired);
  }

  bool accepts(const Collective& call) {
    if (!is_open_ && !count(call.kind, call.size)) return false;
    while (pending_count_.load(std::memory_order_acquire) != 0) {
      progress();
      options_.messenger->progress();
    }
    if (seat_ == nullptr && !context_.failed()) wait(form());
    if (context_.failed()) return true;
    route_ = coll::route(context_, call);
    if (route_ == Route::multicast && !context_.hierarchy->has_multicast) {
      count_fallback();
      return false;
    }
    return route_ != Route::host;
  }

  Status run(const Collective& call) {
    if (!context_.failed()) wait(coll::begin(context_, call));
    return end(call, route_);
  }

  // Members may be at different stages of forming, so the answer must not depend on the hierarchy.
  bool accepts_pending(std::size_t size) {
    return (is_open_ || count(Kind::broadcast, size)) && size <= options_.policy.bcast_max_size;
  }

  void start(PendingCollective& pending) {
    pending.status.store(Status::again, std::memory_order_relaxed);
    while (is_advancing_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    pending_.push({&pending, is_open_});
    ++pending_count_;
    advance_pending();
  }

  void progress() {
    if (!is_advancing_.exchange(true, std::memory_order_acquire)) advance_pending();
  }

  std::optional<std::uint32_t> awaited() const { return context_.awaited(); }
  const std::string& failure() const { return context_.failure(); }

 private:
  struct Pending {
    PendingCollective* collective = nullptr;
    bool has_team = false;
  };

  /// A call counts once more for each this many bytes, as it takes about that much longer.
  static constexpr std::size_t bytes_per_call = 256 * 1024;
  static constexpr unsigned pauses_per_repair = 16;
  static constexpr unsigned pauses_per_look = 1024;
  static constexpr Duration between_looks = std::chrono::milliseconds(100);

  /// True if this call is the one that pays for a team, and the members can be one.
  bool count(Kind kind, std::size_t size) {
    const TeamPolicy& policy = options_.policy;
    const bool is_broadcast = kind == Kind::broadcast;
    if (options_.size < 2 || (is_broadcast && size > policy.bcast_max_size) ||
        (kind == Kind::allgather && size > policy.allgather_max_size)) {
      return false;
    }
    calls_ += 1 + size / bytes_per_call;
    if (calls_ < policy.bcast_min_calls) return false;
    if (!is_refused_) {
      const std::optional<std::uint64_t> members = options_.messenger->open();
      is_open_ = members.has_value();
      is_refused_ = !is_open_;
      members_ = members.value_or(0);
    }
    if (is_refused_ && is_broadcast) pool_->count_call(&BcastStatistics::fallback);
    return is_open_;
  }

  void count_fallback() {
    if (!context_.hierarchy->veto.empty()) pool_->count_call(&BcastStatistics::fallback);
  }

  coll::Task form() {
    forming_ = std::make_unique<coll::Forming>(context_, *pool_, options_, members_);
    co_await forming_->run();
    seat_ = &forming_->take_seat();
    context_.hierarchy = &seat_->hierarchy;
    forming_.reset();
    unformed_.reset();
    if (options_.policy.bcast == BcastMode::multicast) context_.fail(seat_->hierarchy.veto);
    failure_is_logged_ = context_.failed();
  }

  Status end(const Collective& call, Route route) {
    if (context_.failed()) {
      if (!std::exchange(failure_is_logged_, true))
        log(LogLevel::error, "a collective has failed: {}", failure());
      return Status::peer_failed;
    }
    if (context_.status != Status::ok) {
      log(LogLevel::error,
          "rank {} passed another {} to a broadcast than the rank that sent the data",
          options_.self, context_.status == Status::truncated ? "size" : "root");
    }
    if (seat_ == nullptr) return context_.status;
    constexpr std::array figures = {
        &CollectiveStatistics::barrier, &CollectiveStatistics::broadcast,
        &CollectiveStatistics::allreduce, &CollectiveStatistics::allgather};
    ++(seat_->statistics.*figures[static_cast<std::size_t>(call.kind)]);
    if (route == Route::multicast && !seat_->hierarchy.has_multicast) {
      count_fallback();
    } else if (route == Route::multicast && context_.status == Status::ok) {
      ++seat_->statistics.multicast;
      if (call.kind == Kind::broadcast) pool_->count_call(&BcastStatistics::multicast);
    }
    return context_.status;
  }

  /// True once the task has ended, or the team has failed.
  bool advance(const coll::Task& task) {
    while (!task.done() && !context_.failed()) {
      if (!context_.resume()) return pause();
    }
    try {
      if (task.done()) task.rethrow();
    } catch (const std::exception& error) {
      context_.fail(error.what());
    } catch (...) {
      context_.fail(fmt::format("rank {} cannot send to another; look for its own error message",
                                options_.self));
    }
    return true;
  }

  bool pause() {
    if (++pauses_ % pauses_per_repair == 0) context_.serve_multicast();
    if (pauses_ % pauses_per_look == 0 && Clock::now() >= next_look_) {
      next_look_ = Clock::now() + between_looks;
      context_.look_for_failures();
    }
    return context_.failed();
  }

  void wait(const coll::Task& task) {
    while (!advance(task)) options_.messenger->progress();
  }

  coll::Task begin_pending(Pending pending) {
    if (pending.has_team && seat_ == nullptr) co_await form();
    if (!pending.has_team && !unformed_) {
      unformed_ =
          std::make_unique<coll::Hierarchy>(coll::Layout::flat(options_.size), options_.self);
      context_.hierarchy = unformed_.get();
    }
    if (!context_.failed()) co_await coll::begin(context_, pending.collective->call);
  }

  void advance_pending() {
    while (!pending_.empty()) {
      PendingCollective& first = *pending_.front().collective;
      if (!task_ && !context_.failed()) task_ = begin_pending(pending_.front());
      if (task_ && !advance(task_)) break;
      task_ = {};
      pending_.pop();
      const Status status =
          end(first.call, context_.failed() ? Route::team : coll::route(context_, first.call));
      first.status.store(status, std::memory_order_release);
      pending_count_.fetch_sub(1, std::memory_order_release);
    }
    is_advancing_.store(false, std::memory_order_release);
  }

  std::shared_ptr<TeamPool::Impl> pool_;
  TeamOptions options_;
  std::uint64_t calls_ = 0;
  bool is_open_ = false;
  bool is_refused_ = false;
  std::uint64_t members_ = 0;
  coll::Context context_;
  std::unique_ptr<coll::Hierarchy> unformed_;
  std::unique_ptr<coll::Forming> forming_;
  coll::Seat* seat_ = nullptr;
  Route route_ = Route::team;
  bool failure_is_logged_ = false;
  unsigned pauses_ = 0;
  Time next_look_;

  // Whoever has set is_advancing_ owns these two, and all above while a call is pending.
  Ring<Pending> pending_;
  coll::Task task_;
  std::atomic<std::size_t> pending_count_{0};
  std::atomic<bool> is_advancing_{false};
};

TeamPolicy TeamPolicy::from(const Settings& settings) {
  constexpr std::uint64_t any_size = std::numeric_limits<std::uint64_t>::max();
  if (settings.bcast == BcastMode::multicast)
    return {settings.bcast, 2, 1, any_size, any_size, any_size};
  return {settings.bcast,          settings.bcast_min_nodes,    settings.bcast_min_calls,
          settings.bcast_max_size, settings.allreduce_max_size, settings.allgather_max_size};
}

Team::Team(TeamPool& pool, const TeamOptions& options)
    : impl_(std::make_unique<Impl>(pool.impl_, options)) {}
Team::~Team() = default;

bool Team::accepts(const Collective& call) { return impl_->accepts(call); }
Status Team::run(const Collective& call) { return impl_->run(call); }
bool Team::accepts_pending(std::size_t size) { return impl_->accepts_pending(size); }
void Team::start(PendingCollective& pending) { impl_->start(pending); }
void Team::progress() { impl_->progress(); }
std::optional<std::uint32_t> Team::awaited() const { return impl_->awaited(); }
std::string Team::failure() const { return impl_->failure(); }

}  // namespace weft
