#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/error.hpp"
#include "weft/export.hpp"

namespace weft {

/// The ways a packet can travel.
enum class Lane : std::uint8_t { shm, ud, rc, xrc };

inline constexpr std::array all_lanes = {Lane::shm, Lane::ud, Lane::rc, Lane::xrc};

/// "shm", "ud", "rc" or "xrc".
WEFT_API std::string_view to_string(Lane lane) noexcept;

struct LaneSet {
  bool shm = true;
  bool ud = true;
  bool rc = true;
  bool xrc = false;

  bool& operator[](Lane lane) { return *std::array{&shm, &ud, &rc, &xrc}[static_cast<int>(lane)]; }
  bool operator[](Lane lane) const { return std::array{shm, ud, rc, xrc}[static_cast<int>(lane)]; }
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
  std::uint8_t max_rails = 2;  ///< The most ports that carry traffic at once.
  std::chrono::milliseconds peer_timeout{300'000};

  std::uint32_t service_level = 0;
  std::optional<std::uint32_t> traffic_class;
  std::optional<std::uint32_t> pkey;
  std::string gid;  ///< A GID, IP address or subnet that selects the local GID.

  std::uint32_t max_connections = 256;
  std::uint32_t connect_after = 16;  ///< Packets exchanged on `ud` before a peer is promoted.
  std::chrono::milliseconds idle_timeout{10'000};  ///< Idle this long, a connection may give way.
  std::uint32_t srq_size = 64;               ///< Buffers that a shared receive queue starts with.
  std::uint32_t srq_max = 1024;              ///< Buffers that it may grow to.
  std::size_t eager_limit = 32 * 1024;       ///< Longer messages wait for their receive.
  std::size_t shm_eager_limit = 128 * 1024;  ///< The same on the shm lane.
  std::size_t unexpected_limit = 64 << 20;   ///< Past this much unmatched data, senders wait too.
  std::size_t registration_cache = std::size_t{4} << 30;  ///< Bytes kept registered; 0 for none.
  bool single_copy = true;  ///< Whether `shm` may use process_vm_readv and process_vm_writev.
  /// Nanoseconds. `shm` copies a message once if writing it to shared memory takes longer.
  std::uint32_t single_copy_cost = 3500;

  BcastMode bcast = BcastMode::automatic;
  std::uint32_t bcast_min_nodes = 3;       ///< Between two nodes multicast saves nothing.
  std::uint32_t bcast_min_calls = 64;      ///< Fewer do not pay for forming a team.
  std::size_t bcast_max_size = 32 * 1024;  ///< Beyond it, RDMA costs less than datagrams.
  std::uint32_t bcast_max_groups = 16;
  std::uint32_t bcast_addresses = 1 << 18;
  std::chrono::milliseconds bcast_probe_timeout{2'000};

  std::string config;  ///< The settings file that was read, if any.

  std::size_t allreduce_max_size = 2 * 1024;
  std::size_t allgather_max_size = 64 * 1024;  ///< Of the whole result.
  /// Whether the HCA's writes of messages may pass each other on PCIe.
  bool relaxed_ordering = true;
};

/// This process's settings, read once from the environment and the settings file. While they
/// are invalid, every call gives the same error.
WEFT_API const Result<Settings>& process_settings();

/// One row of the settings table.
struct SettingDescription {
  std::string name;   ///< Without the FI_WEFT_ prefix, such as "EAGER_LIMIT".
  std::string value;  ///< As it could be typed; empty if unset.
  std::string valid;  ///< Such as "a size from 256 to 1MiB".
  std::string help;
};

/// Every setting, with its value in `settings`: by default, its default. The last row is CONFIG.
WEFT_API std::vector<SettingDescription> describe_settings(const Settings& settings = {});

}  // namespace weft
