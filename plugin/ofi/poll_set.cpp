#include "plugin/ofi/poll_set.hpp"

#include <algorithm>

namespace weft::ofi {

PollSet::PollSet(Domain& domain)
    : fid_poll{identity<PollSet>(FI_CLASS_POLL, nullptr)}, domain_(domain) {
  static fi_ops_poll operations{.size = sizeof operations,
                                .poll = call<&PollSet::poll>,
                                .poll_add = call<&PollSet::add>,
                                .poll_del = call<&PollSet::remove>};
  ops = &operations;
}

int PollSet::poll(void** contexts, int capacity) {
  const std::lock_guard lock(mutex_);
  int found = 0;
  for (Member& member : members_) {
    member.waitable->progress();
    if (found < capacity && member.waitable->has_news(member.checkpoint)) {
      contexts[found++] = member.handle->context;
    }
  }
  // With too little room, a busy member must not hide the others for ever.
  if (found == capacity && found != 0) {
    std::rotate(members_.begin(), members_.begin() + 1, members_.end());
  }
  return found;
}

int PollSet::add(struct fid* handle, std::uint64_t) {
  Waitable* waitable = waitable_of(handle);
  if (waitable == nullptr || handle->fclass == FI_CLASS_WAIT) return -FI_EINVAL;
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(members_, handle, &Member::handle) != 0) return -FI_EALREADY;
  members_.push_back({handle, Use(*waitable)});
  return 0;
}

int PollSet::remove(struct fid* handle, std::uint64_t) {
  const std::lock_guard lock(mutex_);
  const auto named = [&](const Member& member) { return member.handle == handle; };
  return std::erase_if(members_, named) != 0 ? 0 : -FI_EINVAL;
}

}  // namespace weft::ofi
