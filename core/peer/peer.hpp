#pragma once

#include <optional>
#include <string>

#include "core/lane/send_queue.hpp"
#include "core/lane/shm_link.hpp"
#include "core/lane/ud_lane.hpp"

namespace weft::peer {

struct Connection;

/// Where a peer's next frame goes.
enum class Path : std::uint8_t { none, shm, connection, ud, self };

/// What an endpoint keeps for a peer once it is used.
struct Peer {
  Peer() = default;
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  bool failed() const { return fate != Status::ok; }
  bool can_copy() const { return shm != nullptr && shm->can_copy; }

  Path path = Path::none;
  Status fate = Status::ok;
  bool awaited = false;  ///< An operation depends on it; housekeeping clears this.
  bool started = false;
  bool explained = false;
  bool left_in_order = false;
  bool may_use_ud = false;
  bool wants_connection = false;
  std::optional<Lane> connection_lane;  ///< What it can be promoted to.
  std::uint32_t datagrams_until_busy = 0;
  lane::ShmLink* shm = nullptr;
  lane::ConnectedLink* link = nullptr;  ///< Of `outbound`.
  lane::UdFlow* flow = nullptr;
  PeerId id = any_peer;
  Traffic sent;
  Traffic accounted;  ///< The part of `sent` that the lanes' totals already hold.
  Connection* outbound = nullptr;
  Connection* inbound = nullptr;  ///< The same as `outbound` for RC.
  Time connect_at;
  Time rests_until;  ///< No connection before this, since the last one stalled.
  unsigned rests = 0;
  Duration silence{};
  lane::EndpointAddress address;
  std::string failure;
};

}  // namespace weft::peer
