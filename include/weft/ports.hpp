#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/rails.hpp"
#include "weft/settings.hpp"
#include "weft/verbs_types.hpp"

namespace weft {

struct PciAddress {
  std::uint32_t domain = 0;
  std::uint8_t bus = 0;
  std::uint8_t device = 0;
  std::uint8_t function = 0;
};

/// Such as "0000:3b:00.0".
WEFT_API std::string to_string(const PciAddress& address);

/// How near a port is to the CPUs that a process may run on, best first.
enum class Nearness : std::uint8_t { numa_node, package, remote, unknown };

/// One port of an HCA. A zero or empty member is unknown.
struct PortDescription {
  std::string name;  ///< Such as "mlx5_0:1".
  std::string device;
  std::uint8_t number = 0;
  std::string state;         ///< "active", "down", "init" or "armed".
  std::string problem;       ///< Why Weft cannot use the port, with the remedy; empty if it can.
  bool is_ethernet = false;  ///< RoCE rather than InfiniBand.
  double gigabits_per_second = 0;
  std::uint32_t mtu = 0;  ///< Bytes.
  std::uint16_t lid = 0;
  verbs::Gid gid;
  std::uint64_t subnet = 0;  ///< Equal for ports of one link layer and subnet.
  bool supports_xrc = false;
  std::uint32_t vendor_id = 0;
  std::uint32_t part_id = 0;
  std::string firmware;
  std::optional<PciAddress> pci;

  // Known only where the topology was needed or asked for.
  std::vector<unsigned> numa_nodes;  ///< As the operating system numbers them.
  std::vector<unsigned> packages;    ///< Counted from 0.
  Nearness nearness = Nearness::unknown;
  std::string verdict;  ///< Why it was chosen or passed over.
};

/// The port that this process's endpoints use: the same on every call with equal settings.
/// The status is Status::not_found exactly when the host has no RDMA device.
WEFT_API Result<PortDescription> chosen_port(const Settings& settings);

/// Whose choice survey_ports() explains; by default, this process's.
struct SurveyOptions {
  std::string topology;  ///< An hwloc XML export, to answer for that machine and its ports.
  std::optional<std::uint64_t> cpu;  ///< Bound to this CPU, as the operating system numbers it.
  std::optional<std::uint64_t> local_rank;  ///< Among the job's ranks on the node.
};

struct PortSurvey {
  std::vector<PortDescription> ports;
  Result<std::size_t> chosen;  ///< An index into `ports`, or why there is none.
};

/// Every port, where it is, and which one the process gets. Fails only for bad options.
WEFT_API Result<PortSurvey> survey_ports(const Settings& settings,
                                         const SurveyOptions& options = {});

struct RailSurvey {
  struct Rail {
    std::size_t port;  ///< An index into the survey's ports.
    RailRole role;
  };

  PortSurvey ports;
  std::vector<Rail> rails = {};  ///< Best first, as an endpoint would start with them.
};

/// The same, with the ports that the process would use beside the chosen one.
WEFT_API Result<RailSurvey> survey_rails(const Settings& settings,
                                         const SurveyOptions& options = {});

}  // namespace weft
