#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weft/export.hpp"
#include "weft/settings.hpp"

namespace weft {

/// Messages and remote operations that this side started, and the payload bytes that it sent.
struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

struct PeerStatistics {
  std::uint64_t endpoint = 0;  ///< The peer's endpoint id, as in Statistics::endpoints.
  Traffic sent;
  std::uint64_t retransmits = 0;
  bool failed = false;
  std::uint64_t waited_us = 0;  ///< For a message from it, or for it to take one.
};

struct BcastStatistics {
  std::uint64_t multicast = 0;  ///< Broadcasts that went over multicast.
  std::uint64_t fallback = 0;   ///< Broadcasts handed to the host MPI after multicast failed.
  std::uint64_t repairs = 0;    ///< Fragments sent again over a reliable lane.
};

/// The calls that a Team has served.
struct CollectiveStatistics {
  std::uint64_t barrier = 0;
  std::uint64_t broadcast = 0;
  std::uint64_t allreduce = 0;
  std::uint64_t allgather = 0;
  std::uint64_t multicast = 0;  ///< Those of them that used multicast.
  std::uint64_t teams_formed = 0;
  std::uint64_t teams_reused = 0;
};

/// Sampled while the endpoint has a Monitor.
struct WaitStatistics {
  std::uint64_t elapsed_us = 0;
  std::uint64_t waited_us = 0;  ///< The part of that in which the application polled.
  /// The parts of that in collectives that used no message to wait for a rank.
  std::map<std::uint32_t, std::uint64_t> for_rank_us = {};
};

/// What one endpoint, or a whole process, has done.
struct Statistics {
  std::vector<std::uint64_t> endpoints;  ///< Ids of the endpoints that these figures cover.
  std::string port;                      ///< Such as "mlx5_0:1"; empty without a device.
  std::array<Traffic, 4> lanes;          ///< Indexed by Lane.
  Traffic self;                          ///< From an endpoint to itself, which needs no lane.
  std::uint64_t retransmits = 0;
  std::uint64_t dropped_malformed = 0;
  std::uint64_t dropped_stranger = 0;  ///< Without this endpoint's cookie.
  std::uint64_t dropped_version = 0;   ///< From another version of the wire protocol.
  std::uint64_t connections_opened = 0;
  std::uint64_t connections_closed = 0;  ///< Closed as idle, to make room.
  std::uint64_t connections_peak = 0;
  std::uint64_t srq_growths = 0;
  std::uint64_t zero_copy_bytes = 0;  ///< Moved by this side, by RDMA or a single copy.
  std::uint64_t unexpected_bytes_peak = 0;
  std::uint64_t peers_failed = 0;
  BcastStatistics bcast;
  std::vector<PeerStatistics> peers;  ///< Only peers that were used.
  CollectiveStatistics collectives;
  WaitStatistics waits;

  const Traffic& lane(Lane which) const { return lanes[static_cast<std::size_t>(which)]; }
};

/// The "version" of a statistics file. Keys may be added within a version, but never changed.
inline constexpr int statistics_version = 1;

/// How the name of a STATS folder starts if `weft run` made it and will remove it. A process on a
/// host that does not see such a folder writes nothing, so that nothing is left behind.
inline constexpr std::string_view temporary_statistics_prefix = ".weft-run-";

/// How an MPI library reaches Weft: through libfabric, or through Weft's own components.
enum class MpiRoute : std::uint8_t { provider, native };

/// Sets the "route" of this process's statistics file. If both are recorded, it is `native`.
WEFT_API void record_route(MpiRoute route);

/// Adds to this process's totals and rewrites its statistics file, if STATS names a folder.
/// An endpoint does this for itself when it closes.
WEFT_API void record_statistics(const Statistics& statistics);

}  // namespace weft
