#include "core/bcast/joined_group.hpp"

#include "core/base/log.hpp"

namespace weft::bcast {

Result<std::unique_ptr<JoinedGroup>> JoinedGroup::attach(
    verbs::DatagramPort& queue, std::unique_ptr<cm::Membership> membership) {
  const cm::Group group = membership->group();
  auto path = verbs::AddressHandle::create(*queue.port().device, group.path);
  if (!path) return fail(path);
  if (auto attached = queue.attach(group.gid, group.lid); !attached) return fail(attached);
  std::unique_ptr<JoinedGroup> joined(
      new JoinedGroup(queue, std::move(membership), std::move(*path)));
  const auto kept = joined->membership_->keep(
      [self = joined.get()](const cm::Group& rejoined) { self->on_rejoin(rejoined); });
  if (!kept) return fail(kept);
  return joined;
}

JoinedGroup::~JoinedGroup() {
  membership_->release();
  queue_.detach(membership_->group().gid);
}

void JoinedGroup::on_rejoin(const cm::Group& group) {
  const std::lock_guard lock(mutex_);
  Result<> done = queue_.reattach(group.gid, group.lid);
  if (done) {
    done = verbs::move_into(next_path_,
                            verbs::AddressHandle::create(*queue_.port().device, group.path));
  }
  if (done) return has_moved_.store(true);
  fall_back("multicast_lost", "a multicast group stays lost: " + done.error().message);
}

void JoinedGroup::follow() {
  const std::lock_guard lock(mutex_);
  path_ = std::move(next_path_);
  has_moved_ = false;
}

}  // namespace weft::bcast
