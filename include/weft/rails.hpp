#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/export.hpp"
#include "weft/statistics.hpp"

namespace weft {

/// What a port does for an endpoint.
enum class RailRole : std::uint8_t {
  down,
  standby,    ///< It takes over if others fail, and has registered no memory.
  listening,  ///< It takes the traffic of peers that have no better way.
  active,     ///< It carries traffic, and its share of large transfers.
};

/// "down", "standby", "listening" or "active".
WEFT_API std::string_view to_string(RailRole role) noexcept;

struct RailStatistics {
  std::string port;  ///< Such as "mlx5_0:1".
  RailRole role = RailRole::standby;
  Traffic sent = {};             ///< In packets, and the bytes of RDMA writes.
  std::uint64_t read_bytes = 0;  ///< Fetched by this side, by RDMA read.
};

/// Traffic has changed its path. `from` and `to` are equal if only the peer's port has changed.
struct RailMove {
  std::chrono::system_clock::time_point time;
  std::string from;
  std::string to;
  std::string cause;
};

struct RailReport {
  std::vector<RailStatistics> rails;  ///< Best first.
  std::vector<RailMove> moves;        ///< The first 256.
  std::uint64_t broken_connections = 0;
  std::uint64_t replayed_frames = 0;
};

}  // namespace weft
