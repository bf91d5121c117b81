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

Result<Membership> Membership::start(const verbs::Port& port, std::uint64_t group_number) {
  Membership membership;
  auto done = verbs::move_into(membership.channel_, open_rdmacm_channel());
  if (!done) return fail(done);
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(membership.channel_.get(), &id, nullptr, RDMA_PS_UDP) != 0) {
    return fail_errno(errno, "cannot create a librdmacm id for multicast");
  }
  membership.id_.reset(id);

  const Address group{verbs::ipv4_address(port.gid) ? ipv4_group(group_number)
                                                    : native_group(group_number, port.pkey)};
  done = bind_to_port(id, port);
  if (done) {
    done = verbs::move_into(membership.join_,
                            Join::start(id, group, group_on_port(group.host, port), false));
  }
  if (!done) return fail(done);
  return membership;
}

Membership& Membership::operator=(Membership&& other) noexcept {
  // Assigning member by member would close the old channel before its id.
  std::swap(channel_, other.channel_);
  std::swap(id_, other.id_);
  std::swap(join_, other.join_);
  std::swap(group_, other.group_);
  std::swap(joined_, other.joined_);
  return *this;
}

Result<bool> Membership::poll() {
  while (const RdmacmEvent event = next_rdmacm_event(channel_.get())) {
    if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
      const ibv_ah_attr& path = event->param.ud.ah_attr;
      group_ = {verbs::to_gid(path.grh.dgid), path.dlid, verbs::QKey{event->param.ud.qkey}, path};
      joined_ = true;
    } else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR ||
               event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      return join_failure(id_.get(), std::exchange(joined_, false) ? "stay in" : "join",
                          join_->name(), event->status != 0 ? std::abs(event->status) : ENODEV);
    }
  }
  return joined_;
}

Result<Membership> Membership::join(const verbs::Port& port, std::uint64_t group_number,
                                    Duration limit) {
  const Time deadline = Clock::now() + limit;
  auto membership = start(port, group_number);
  if (!membership) return membership;
  do {
    const auto joined = membership->poll();
    if (!joined) return fail(joined);
    if (*joined) return membership;
  } while (wait_readable(membership->descriptor(), deadline));
  Failure late = join_failure(membership->id_.get(), "join", membership->join_->name(), ETIMEDOUT);
  late.value().status = Status::timed_out;
  return late;
}

}  // namespace weft::cm
