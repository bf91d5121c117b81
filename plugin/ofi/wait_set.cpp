#include "plugin/ofi/wait_set.hpp"

#include <algorithm>

namespace weft::ofi {

WaitSet::WaitSet(Fabric& fabric)
    : fid_wait{identity<WaitSet>(FI_CLASS_WAIT, nullptr)}, fabric_(fabric) {
  static fi_ops_wait operations{.size = sizeof operations, .wait = call<&WaitSet::wait>};
  ops = &operations;
}

void WaitSet::add(Waitable& member) {
  const std::lock_guard lock(members_mutex_);
  members_.push_back(&member);
}

void WaitSet::remove(Waitable& member) {
  const std::lock_guard lock(members_mutex_);
  std::erase(members_, &member);
}

void WaitSet::progress() {
  const std::lock_guard lock(members_mutex_);
  for (Waitable* member : members_) member->progress();
}

bool WaitSet::is_ready() {
  const std::lock_guard lock(members_mutex_);
  return std::ranges::any_of(members_, &Waitable::is_ready);
}

void WaitSet::arm() {
  const std::lock_guard lock(members_mutex_);
  for (Waitable* member : members_) member->arm();
}

int WaitSet::wait(int timeout) {
  return wait_until(timeout, [this] { return is_ready(); }) ? 0 : -FI_ETIMEDOUT;
}

}  // namespace weft::ofi
