#include "core/cm/multicast.hpp"

#include <cerrno>

namespace weft::cm {
namespace {

/// An address of the organisation-local scope 239.192.0.0/14, which has room for 18 bits.
verbs::Gid ipv4_group(std::uint64_t number) {
  std::uint32_t folded = 0;
  for (; number != 0; number >>= 18) folded ^= number & 0x3FFFF;
  return verbs::gid_of_ipv4(0xEFC00000 | folded);
}

verbs::Gid native_group(std::uint64_t number, std::uint16_t pkey) {
  ibv_gid gid = {};
  gid.global.subnet_prefix = htobe64(own_mgid_prefix << 32 | std::uint64_t{pkey | 0x8000U} << 16);
  gid.global.interface_id = htobe64(number);
  return verbs::to_gid(gid);
}

}  // namespace

verbs::QKey usual_group_qkey(const verbs::Port& port) {
  constexpr verbs::QKey ipoib_qkey{0x0B1B};
  return port.link_layer == verbs::LinkLayer::infiniband ? ipoib_qkey : verbs::QKey{RDMA_UDP_QKEY};
}

Result<> Membership::start(std::uint64_t group_number) {
  if (auto opened = verbs::move_into(channel_, open_rdmacm_channel()); !opened) return opened;
  const bool is_infiniband = port_.link_layer == verbs::LinkLayer::infiniband;
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, is_infiniband ? RDMA_PS_IPOIB : RDMA_PS_UDP) !=
      0) {
    return fail_errno(errno, "cannot create a librdmacm id for multicast");
  }
  id_.reset(id);
  if (auto bound = bind_for_joins(id, port_); !bound) return bound;
  const Address group{verbs::ipv4_address(port_.gid) ? ipv4_group(group_number)
                                                     : native_group(group_number, port_.pkey)};
  return verbs::move_into(join_, Join::start(id, group, group_on_port(group.host, port_), false));
}

Result<std::optional<Group>> Membership::take_events() {
  std::optional<Group> group;
  while (RdmacmEvent original = next_rdmacm_event(channel_.get())) {
    // Leaving a group waits until its events are acknowledged.
    const rdma_cm_event event = *original;
    original.reset();
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) return join_->failure(ENODEV);
    if (event.event != RDMA_CM_EVENT_MULTICAST_JOIN &&
        event.event != RDMA_CM_EVENT_MULTICAST_ERROR) {
      continue;
    }
    const Result<bool> is_member = join_->on_event(event, Clock::now());
    if (!is_member) return fail(is_member);
    if (!*is_member) continue;
    ibv_ah_attr path = event.param.ud.ah_attr;
    apply_port_policy(path, port_);
    group = {verbs::to_gid(path.grh.dgid), path.dlid, verbs::QKey{event.param.ud.qkey}, path};
  }
  return group;
}

Result<std::unique_ptr<Membership>> Membership::join(const verbs::Port& port,
                                                     std::uint64_t group_number, Duration limit) {
  const Time deadline = Clock::now() + limit;
  std::unique_ptr<Membership> membership(new Membership(port));
  if (auto started = membership->start(group_number); !started) return fail(started);
  do {
    const auto joined = membership->take_events();
    if (!joined) return fail(joined);
    if (const std::optional<Group>& group = *joined) {
      membership->group_ = *group;
      return membership;
    }
  } while (wait_readable(membership->channel_->fd, deadline));
  Failure late = membership->join_->failure(ETIMEDOUT);
  late.value().status = Status::timed_out;
  return late;
}

Result<> Membership::keep(std::function<void(const Group&)> on_rejoin) {
  const std::lock_guard lock(starting_);
  on_rejoin_ = std::move(on_rejoin);
  watch_ = service::Watch(channel_->fd, [this] { serve(); });
  watch_.wake_at(join_->deadline());
  return watch_.started();
}

void Membership::serve() {
  const std::lock_guard lock(starting_);
  // The one error left is the device's removal, which its other users report.
  if (const auto group = take_events().value_or(std::nullopt)) on_rejoin_(*group);
  join_->retry(Clock::now());
  watch_.wake_at(join_->deadline());
}

}  // namespace weft::cm
