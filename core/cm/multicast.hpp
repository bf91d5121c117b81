#pragma once

#include <cstdint>

#include "core/cm/rdmacm.hpp"
#include "core/verbs/port.hpp"

namespace weft::cm {

/// What a UD QP needs to take part in a group.
struct Group {
  verbs::Gid gid;
  std::uint16_t lid = 0;
  verbs::QKey qkey = {};  ///< For the QP and for its sends.
  ibv_ah_attr path = {};  ///< Send along it to verbs::multicast_qp_number.
};

/// A port's membership of one of Weft's own multicast groups. Destroying it leaves the group;
/// detach the QP first.
class Membership {
 public:
  /// Equal numbers give the same group on all ports of a subnet; different ones may too. On
  /// InfiniBand the port needs no IP address. Waits at most `limit`.
  static Result<Membership> join(const verbs::Port& port, std::uint64_t group_number,
                                 Duration limit);

  /// The same without waiting: call `poll` when `descriptor` is readable, or from time to time.
  static Result<Membership> start(const verbs::Port& port, std::uint64_t group_number);
  int descriptor() const { return channel_->fd; }
  /// Whether the port is a member by now. An error if the join failed or the membership was lost.
  Result<bool> poll();

  Membership() = default;
  Membership(Membership&&) noexcept = default;
  Membership& operator=(Membership&& other) noexcept;

  const Group& group() const { return group_; }

 private:
  RdmacmChannel channel_;
  RdmacmId id_;
  std::unique_ptr<Join> join_;
  Group group_;
  bool joined_ = false;
};

}  // namespace weft::cm
