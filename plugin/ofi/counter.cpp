#include "plugin/ofi/counter.hpp"

#include <algorithm>

namespace weft::ofi {

Counter::Counter(Domain& domain, void* context)
    : fid_cntr{identity<Counter>(FI_CLASS_CNTR, context)}, domain_(domain) {
  static fi_ops_cntr operations{.size = sizeof operations,
                                .read = call<&Counter::read>,
                                .readerr = call<&Counter::read_errors>,
                                .add = call<&Counter::add>,
                                .set = call<&Counter::set>,
                                .wait = call<&Counter::wait>,
                                .adderr = call<&Counter::add_errors>,
                                .seterr = call<&Counter::set_errors>};
  ops = &operations;
}

void Counter::before_close() {
  domain_->region_counters().remove(*this);
  Waitable::before_close();
}

bool Counter::is_ready() {
  const std::lock_guard lock(mutex_);
  if (goals_.empty()) return total() != seen_total_;
  return std::ranges::any_of(goals_, [this](const Goal& goal) { return ends_wait(goal); });
}

bool Counter::has_news(std::uint64_t& checkpoint) {
  const std::uint64_t now = total();
  return std::exchange(checkpoint, now) != now;
}

bool Counter::ends_wait(const Goal& goal) const {
  return counts_.succeeded >= goal.threshold || counts_.failed != goal.errors;
}

void Counter::look() {
  progress();
  seen_total_.store(total(), std::memory_order_relaxed);
}

std::uint64_t Counter::read() {
  look();
  return counts_.succeeded;
}

std::uint64_t Counter::read_errors() {
  look();
  return seen_errors_ = counts_.failed.load();
}

int Counter::add(std::uint64_t amount) {
  counts_.succeeded += amount;
  wake_if_ready();
  return 0;
}

int Counter::add_errors(std::uint64_t amount) {
  counts_.failed += amount;
  wake_if_ready();
  return 0;
}

int Counter::set(std::uint64_t value) {
  counts_.succeeded = value;
  wake_if_ready();
  return 0;
}

int Counter::set_errors(std::uint64_t value) {
  counts_.failed = value;
  seen_errors_ = value;
  wake_if_ready();
  return 0;
}

int Counter::wait(std::uint64_t threshold, int timeout) {
  // An error that the application has not heard of ends the wait even if it came before it:
  // the service thread may count it at any time, and the threshold would then never be reached.
  const Goal goal{threshold, seen_errors_};
  look();
  if (!ends_wait(goal) && timeout != 0) {
    std::unique_lock lock(mutex_);
    const auto place = goals_.insert(goals_.end(), goal);
    lock.unlock();
    wait_until(timeout, [&] { return ends_wait(goal); });
    lock.lock();
    goals_.erase(place);
    seen_total_ = total();
  }
  if (counts_.succeeded >= threshold) return 0;
  const std::uint64_t errors = counts_.failed;
  seen_errors_ = errors;
  return errors != goal.errors ? -FI_EAVAIL : -FI_ETIMEDOUT;
}

}  // namespace weft::ofi
