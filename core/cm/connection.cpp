#include "core/cm/connection.hpp"

namespace weft::cm {

std::string_view to_string(EventKind kind) noexcept {
  constexpr std::string_view names[] = {
      "address_resolved", "address_error",    "connect_request", "connect_response", "established",
      "rejected",         "unreachable",      "connect_error",   "crossed",          "disconnected",
      "timewait_exit",    "multicast_joined", "multicast_error", "device_removed"};
  static_assert(std::size(names) == verbs::raw(EventKind::device_removed) + 1);
  return verbs::raw(kind) < std::size(names) ? names[verbs::raw(kind)] : "unknown";
}

std::string_view to_string(State state) {
  constexpr std::string_view names[] = {"listening",
                                        "waiting for the answer to its request",
                                        "waiting to be accepted or rejected",
                                        "accepted and waiting for the peer",
                                        "waiting to be established",
                                        "established",
                                        "disconnecting",
                                        "in time-wait",
                                        "closed"};
  static_assert(std::size(names) == verbs::raw(State::closed) + 1);
  return names[verbs::raw(state)];
}

Error describe_rejection(RejectReason reason, std::string_view peer) {
  const auto refused = [&](std::string_view why) {
    return Error{Status::refused, fmt::format("{} refused the connection: {}", peer, why)};
  };
  switch (reason) {
    case RejectReason::no_listener:
      return refused(
          "nothing listens on that port; start the server, or check the port and its space");
    case RejectReason::wrong_qp_type:
      return refused("its listener has another QP type");
    case RejectReason::by_application:
      return refused("the application rejected it");
    case RejectReason::timeout:
      return refused("it gave up waiting for this side");
    case RejectReason::no_resources:
      return refused("it is out of resources");
    case RejectReason::invalid_id:
    case RejectReason::stale_connection:
      return refused("it no longer knows the request; connect again");
    default:
      return refused(fmt::format("InfiniBand reject reason {}", verbs::raw(reason)));
  }
}

Result<> check_private_data(std::span<const std::byte> data, std::size_t room,
                            std::string_view message) {
  if (data.size() <= room) return {};
  return fail(Status::too_large, "{} carries at most {} bytes of private data, not {}", message,
              room, data.size());
}

}  // namespace weft::cm
