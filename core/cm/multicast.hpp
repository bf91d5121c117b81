#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include "core/base/service_thread.hpp"
#include "core/cm/join.hpp"
#include "core/verbs/port.hpp"

namespace weft::cm {

/// What a UD QP needs to take part in a group.
struct Group {
  verbs::Gid gid;
  std::uint16_t lid = 0;
  verbs::QKey qkey = {};  ///< For the QP and for its sends.
  ibv_ah_attr path = {};  ///< Send along it to verbs::multicast_qp_number.
};

/// The qkey that Weft's own groups have on `port`, unless the subnet manager was given another.
verbs::QKey usual_group_qkey(const verbs::Port& port);

/// A port's membership of one of Weft's own multicast groups. Destroying it leaves the group;
/// detach the QP first.
///
/// On InfiniBand it joins in the IPoIB port space. There a group gets the rate and MTU of the
/// partition's broadcast group, not those of its first member, so slower ports can still join.
class Membership {
 public:
  /// Equal numbers give the same group on all ports of a subnet; different ones may too. Waits at
  /// most `limit`.
  static Result<std::unique_ptr<Membership>> join(const verbs::Port& port,
                                                  std::uint64_t group_number, Duration limit);
  ~Membership() { release(); }

  /// As it was first joined.
  const Group& group() const { return group_; }

  /// From now on the service thread joins again after each loss, and then calls `on_rejoin`.
  Result<> keep(std::function<void(const Group&)> on_rejoin);
  /// Ends that. It waits for a running call.
  void release() const { watch_.stop(); }

 private:
  explicit Membership(verbs::Port port) : port_(std::move(port)) {}
  Result<> start(std::uint64_t group_number);
  /// The group, if a waiting event has made the port a member.
  Result<std::optional<Group>> take_events();
  void serve();

  verbs::Port port_;
  RdmacmChannel channel_;
  RdmacmId id_;
  std::unique_ptr<Join> join_;
  Group group_;
  std::function<void(const Group&)> on_rejoin_;
  std::mutex starting_;  // The watch may call back before it is assigned.
  service::Watch watch_;
};

}  // namespace weft::cm
