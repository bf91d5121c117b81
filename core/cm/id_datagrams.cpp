// The qkey and the multicast groups of a UD id.

#include <algorithm>

#include "core/cm/id_state.hpp"

namespace weft::cm {

Result<> IdState::take_qkey(QKey qkey) {
  if (qkey_ == qkey) return {};
  if (qkey_) {
    return fail(Status::invalid_argument,
                "a QP has one qkey, and this id's is {:#010x}, not {:#010x}; use another id",
                raw(*qkey_), raw(qkey));
  }
  if (queues_.qp() != nullptr) {
    if (auto changed = queues_.qp()->set_qkey(qkey); !changed) return changed;
  }
  qkey_ = qkey;
  return {};
}

Result<> IdState::join(const Address& group, JoinMode mode) {
  if (!is_datagram()) {
    return fail(Status::invalid_argument, "only UD ids join groups, and this one is {}",
                to_string(traits_.type));
  }
  if (!group.is_multicast()) {
    return fail(Status::invalid_argument, "{} is not a multicast address, such as 239.1.2.3",
                to_string(group));
  }
  if (std::ranges::any_of(groups_,
                          [&](const auto& other) { return other.first.host == group.host; })) {
    return fail(Status::in_use, "the id has already joined {}", to_string(group));
  }
  auto done = require_device("join");
  if (done) done = backend_->join(group, mode);
  if (done) groups_[group].mode = mode;
  return done;
}

Result<> IdState::leave(const Address& group) {
  const auto found = groups_.find(group);
  if (found == groups_.end())
    return fail(Status::not_found, "the id has not joined {}", to_string(group));
  detach(found->second);
  groups_.erase(found);
  backend_->leave(group);
  if (groups_.empty() && phase_ != Phase::established) qkey_.reset();
  return {};
}

bool IdState::on_multicast(Event& event) {
  const auto found = groups_.find(event.group);
  if (found == groups_.end()) return false;
  if (event.kind == EventKind::multicast_joined) {
    // After a rejoin. Devices steer by the GID alone, so a later detach would undo the new attach.
    if (found->second.lid != event.path.dlid) detach(found->second);
    found->second.joined = true;
    found->second.gid = event.path.grh.dgid;
    found->second.lid = event.path.dlid;
    // Peers may have been told the qkey that the caller chose, so a group cannot change it.
    if (!qkey_) qkey_ = traits_.qkey;
    auto done = take_qkey(event.qkey);
    if (done) done = attach_groups();
    if (done) return true;
    event.kind = EventKind::multicast_error;
    event.error = done.error();
  }
  std::ignore = leave(event.group);  // The event has the error that matters.
  return true;
}

Result<> IdState::attach_groups() {
  if (queues_.qp() == nullptr) return {};
  for (auto& group : groups_) {
    Member& member = group.second;
    if (!member.joined || member.attached || member.mode == JoinMode::send_only) continue;
    if (const int error = ibv_attach_mcast(queues_.qp()->get(), &member.gid, member.lid)) {
      return backend_->device()->failure(error, "attach a QP to group " + to_string(group.first));
    }
    member.attached = true;
  }
  return {};
}

void IdState::detach(Member& member) {
  if (std::exchange(member.attached, false))
    ibv_detach_mcast(queues_.qp()->get(), &member.gid, member.lid);
}

}  // namespace weft::cm
