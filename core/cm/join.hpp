#pragma once

// Joining a multicast group through the kernel, and staying in it.
//
// On InfiniBand the kernel ends all of a port's memberships when its link goes down, its LID or
// partitions change, or a subnet manager takes over, and joins nothing again. New joins then fail
// until IPoIB is back in its broadcast group. So a Join that was lost tries again for as long as
// it lives. The group may come back with another LID.

#include <optional>

#include "core/cm/rdmacm.hpp"

namespace weft::cm {

/// Binds an id to `port` so that it can join groups: to the port's IP address on RoCE, and to its
/// IPoIB interface on InfiniBand.
Result<> bind_for_joins(rdma_cm_id* id, const verbs::Port& port);

/// Starts the MGIDs of Weft's own groups: transient, link-local, and the signature "WE".
inline constexpr std::uint64_t own_mgid_prefix = 0xFF125745;

/// How an id bound by bind_for_joins names `group`. The kernel maps an IP group to an MGID; an
/// MGID of Weft's own stays as it is.
SocketAddress group_on_port(const verbs::Gid& group, const verbs::Port& port);

/// On RoCE, gives a join's path the port's traffic class and full rate. The kernel leaves the class
/// at 0, outside the lossless priority, and older ones cap the rate at 40 Gb/s.
void apply_port_policy(ibv_ah_attr& path, const verbs::Port& port);

/// One membership of an id, left on destruction. Its events carry a pointer to it.
class Join {
 public:
  /// `name` is the group as the caller knows it.
  static Result<std::unique_ptr<Join>> start(rdma_cm_id* id, const Address& name,
                                             const SocketAddress& group, bool send_only);
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join() { leave(); }

  const Address& name() const { return name_; }

  /// Takes a copy of an acknowledged multicast event. True if the id is now a member, along the
  /// event's path. An error if the first join has failed.
  Result<bool> on_event(const rdma_cm_event& event, Time now);
  /// Call `retry` at this time.
  Time deadline() const { return retry_at_; }
  void retry(Time now);

  /// "cannot join group on device: cause", with the remedy.
  Failure failure(int error_number) const;

 private:
  Join(rdma_cm_id* id, const Address& name, const SocketAddress& group, bool send_only)
      : id_(id), name_(name), group_(group), send_only_(send_only) {}
  int request();
  void leave();
  void postpone(Time now);
  bool is_doubtful(const ibv_ah_attr& path);
  std::string port_name() const;

  rdma_cm_id* id_;
  Address name_;
  SocketAddress group_;
  bool send_only_;
  bool requested_ = false;
  bool is_member_ = false;
  std::optional<std::uint8_t> rate_;  // The group's, once it has been joined.
  Time retry_at_ = never;
  Duration pause_{};
};

}  // namespace weft::cm
