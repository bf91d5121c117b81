#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "weft/export.hpp"
#include "weft/verbs_types.hpp"

/// The words that both engines of the connection manager share.
namespace weft::cm {

using verbs::QKey;
using verbs::QpNumber;
using verbs::QpType;

enum class EventKind : std::uint8_t {
  address_resolved,  ///< The id has a port and a path: create its QP, then connect or join.
  address_error,
  connect_request,   ///< A listener made a new id: accept or reject it.
  connect_response,  ///< Self-managed QPs only: move the QP to RTR and RTS, then establish.
  established,
  rejected,
  unreachable,    ///< The peer never answered.
  connect_error,  ///< This side could not complete the connection.
  crossed,        ///< Exclusive ids only: the peer's request won. Its connect_request is next.
  disconnected,
  timewait_exit,     ///< No packet of the old connection is left, so its QP may be used again.
  multicast_joined,  ///< It comes again after each rejoin, when the group's path may be another.
  multicast_error,   ///< The join failed.
  device_removed,
};

/// The kind as it is spelt above.
WEFT_API std::string_view to_string(EventKind kind) noexcept;

/// The reason in a REJ message, as InfiniBand numbers it. Stock peers may send others.
enum class RejectReason : std::uint16_t {
  none = 0,
  no_resources = 3,
  timeout = 4,
  invalid_id = 6,
  no_listener = 8,
  wrong_qp_type = 9,
  stale_connection = 10,
  invalid_mtu = 26,
  by_application = 28,
};

/// What one side offers in `connect` or `accept`.
struct ConnectOptions {
  std::span<const std::byte> private_data = {};
  /// The number of a QP that the caller manages itself; leave it out to use the id's own.
  std::optional<QpNumber> qp_number = {};
  bool uses_shared_receive_queue = false;  ///< Of a self-managed QP.
  /// RDMA reads and atomics in flight towards and from this side. Both are lowered to what the
  /// device and the peer allow.
  std::uint8_t responder_resources = 16;
  std::uint8_t initiator_depth = 16;
  std::uint8_t retry_count = 6;  ///< 0 to 7; the connecting side's value holds for both.
  std::uint8_t rnr_retry = 7;    ///< 0 to 7, for the peer's sends; 7 means for ever.
};

}  // namespace weft::cm
