#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "weft/error.hpp"
#include "weft/export.hpp"

namespace weft {

/// The ways a packet can travel.
enum class Lane : std::uint8_t { shm, ud, rc, xrc };

struct LaneSet {
  bool shm = true;
  bool ud = true;
  bool rc = true;
  bool xrc = false;

  bool operator==(const LaneSet&) const = default;
};

enum class BcastMode : std::uint8_t { automatic, multicast, off };
enum class LogLevel : std::uint8_t { error, warning, info, debug };

/// Each member is the setting FI_WEFT_<its name in capitals>.
struct Settings {
  LaneSet lanes;
  std::string device;   ///< "mlx5_0" or "mlx5_0:1"; empty chooses the nearest port.
  std::string node_id;  ///< Empty means the boot id and network namespace.
  std::string stats;    ///< A folder for one statistics file per process; empty writes none.
  LogLevel log = LogLevel::warning;
  std::chrono::milliseconds peer_timeout{300'000};

  std::uint32_t service_level = 0;
  std::optional<std::uint32_t> traffic_class;
  std::optional<std::uint32_t> pkey;
  std::string gid;  ///< A GID, IP address or subnet that selects the local GID.

  std::uint32_t max_connections = 256;
  std::uint32_t connect_after = 16;  ///< Packets exchanged on `ud` before a peer is promoted.
  std::chrono::milliseconds idle_timeout{10'000};  ///< Idle this long, a connection may give way.
  std::uint32_t srq_size = 32;              ///< Buffers that a shared receive queue starts with.
  std::uint32_t srq_max = 1024;             ///< Buffers that it may grow to.
  std::size_t eager_limit = 16 * 1024;      ///< Longer messages wait for their receive.
  std::size_t unexpected_limit = 64 << 20;  ///< Past this much unmatched data, senders wait too.
  std::size_t registration_cache = std::size_t{4} << 30;  ///< Bytes kept registered; 0 for none.
  bool single_copy = true;  ///< Whether `shm` may use process_vm_readv and process_vm_writev.

  BcastMode bcast = BcastMode::automatic;
};

/// This process's settings, read once from the environment and the settings file. While they
/// are invalid, every call gives the same error.
WEFT_API const Result<Settings>& process_settings();

}  // namespace weft
