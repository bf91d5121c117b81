#include "core/cm/join.hpp"

#include <algorithm>
#include <cerrno>

#include "core/base/events.hpp"
#include "core/base/log.hpp"
#include "core/cm/ipoib.hpp"

namespace weft::cm {
namespace {

constexpr Duration first_rejoin_pause = std::chrono::milliseconds(50);
constexpr Duration longest_rejoin_pause = std::chrono::seconds(1);

Result<> bind_to_ipoib(rdma_cm_id* id, const verbs::Port& port) {
  auto interface = find_ipoib_interface(port);
  if (!interface) return fail(interface);
  int error = 0;
  for (SocketAddress& address : interface->addresses) {
    if (rdma_bind_addr(id, address.get()) != 0) {
      error = errno;
      continue;
    }
    const std::string_view device = id->verbs ? ibv_get_device_name(id->verbs->device) : "";
    if (device == port.device->name() && id->port_num == port.number) return {};
    return fail(Status::unreachable,
                "multicast on {} needs an address of {} that no other interface has, unlike {}",
                port.name(), interface->name, to_string(address_of(address.get()).host));
  }
  return fail(Status::unreachable,
              "cannot bind to {} for multicast on {}: {}; see whether `ip address show {}` marks "
              "its address as tentative",
              interface->name, port.name(), describe_errno(error), interface->name);
}

std::string_view join_remedy(const rdma_cm_id& id, int error_number) {
  ibv_port_attr port = {};
  ibv_query_port(id.verbs, id.port_num, &port);
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    return "RoCE needs IPv4 for both the group and the port";
  }
  if (error_number == EADDRNOTAVAIL) {
    return "the port's IPoIB interface is not in its broadcast group; check that it is up and that "
           "a subnet manager runs";
  }
  if (error_number == EINVAL && id.ps != RDMA_PS_IPOIB) {
    return "see the subnet manager's log. A group of the UDP space takes the rate and MTU of its "
           "first member and refuses lesser ports; the IPoIB space admits them in any order";
  }
  return "check that a subnet manager runs, and see its log";
}

}  // namespace

Result<> bind_for_joins(rdma_cm_id* id, const verbs::Port& port) {
  if (port.link_layer == verbs::LinkLayer::infiniband) return bind_to_ipoib(id, port);
  if (rdma_bind_addr(id, SocketAddress::ip(port.gid).get()) == 0) return {};
  const int error = errno;
  return fail(Status::unreachable,
              "cannot bind to {} (GID {}) for multicast: {}; its network interface needs an IPv4 "
              "address",
              port.name(), to_string(port.gid), describe_errno(error));
}

SocketAddress group_on_port(const verbs::Gid& group, const verbs::Port& port) {
  const bool is_own = port.link_layer == verbs::LinkLayer::infiniband &&
                      verbs::subnet_prefix(group) >> 32 == own_mgid_prefix;
  return is_own ? SocketAddress::infiniband(group, port.pkey) : SocketAddress::ip(group);
}

void apply_port_policy(ibv_ah_attr& path, const verbs::Port& port) {
  if (port.link_layer != verbs::LinkLayer::ethernet) return;
  path.grh.traffic_class = port.traffic_class;
  path.sl = port.service_level;
  path.static_rate = IBV_RATE_MAX;
}

Result<std::unique_ptr<Join>> Join::start(rdma_cm_id* id, const Address& name,
                                          const SocketAddress& group, bool send_only) {
  std::unique_ptr<Join> join(new Join(id, name, group, send_only));
  ibv_device_attr limits = {};
  if (ibv_query_device(id->verbs, &limits) == 0 && limits.max_mcast_grp == 0) {
    return fail(Status::unsupported,
                "{} has no multicast, as its driver reports room for no group; FI_WEFT_BCAST=off "
                "does without",
                join->port_name());
  }
  if (const int error = join->request()) return join->failure(error);
  return join;
}

int Join::request() {
  rdma_cm_join_mc_attr_ex attributes = {
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags =
          send_only_ ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = group_.get()};
  requested_ = rdma_join_multicast_ex(id_, &attributes, this) == 0;
  return requested_ ? 0 : errno;
}

void Join::leave() {
  if (std::exchange(requested_, false)) rdma_leave_multicast(id_, group_.get());
}

Result<bool> Join::on_event(const rdma_cm_event& event, Time now) {
  if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN && !is_doubtful(event.param.ud.ah_attr)) {
    if (pause_ != Duration::zero()) {
      const std::string news =
          fmt::format("{} is back in multicast group {}", port_name(), to_string(name_));
      log(LogLevel::info, "{}", news);
      record_event("rejoined", news);
    }
    pause_ = {};
    is_member_ = true;
    return true;
  }
  if (!rate_) return failure(event.status != 0 ? std::abs(event.status) : EINVAL);
  if (std::exchange(is_member_, false)) {
    fall_back("multicast_rejoin",
              fmt::format("{} has lost multicast group {}, as happens when its link goes down or a "
                          "subnet manager starts, and is joining it again. If this recurs, check "
                          "both",
                          port_name(), to_string(name_)));
  }
  postpone(now);
  return false;
}

// While IPoIB's own join is under way, the kernel copies a blank record. That can found the group
// at this port's full rate, which would lock slower members out. So a new rate must be seen twice.
bool Join::is_doubtful(const ibv_ah_attr& path) {
  return std::exchange(rate_, path.static_rate).value_or(path.static_rate) != path.static_rate;
}

void Join::postpone(Time now) {
  leave();
  pause_ = std::clamp(2 * pause_, first_rejoin_pause, longest_rejoin_pause);
  retry_at_ = now + pause_;
}

void Join::retry(Time now) {
  if (now < retry_at_) return;
  retry_at_ = never;
  if (request() != 0) postpone(now);
}

std::string Join::port_name() const {
  return fmt::format("{}:{}", ibv_get_device_name(id_->verbs->device), id_->port_num);
}

Failure Join::failure(int error_number) const {
  return fail(Status::unreachable, "cannot join multicast group {} on {}: {}; {}", to_string(name_),
              port_name(), describe_errno(error_number), join_remedy(*id_, error_number));
}

}  // namespace weft::cm
