#pragma once

#include "tools/weft/doctor/finding.hpp"
#include "weft/ports.hpp"

// The checks of one host.
namespace weft::tool::doctor {

Findings check_ports(const Settings& settings);
Finding check_locked_memory(bool has_port);
Finding check_userfaultfd(const Settings& settings);
Findings check_mpi();

// These two fork, so they must run before the process has threads or open devices.
Finding check_single_copy(const Settings& settings);
Finding check_provider();

Finding check_lane(Lane lane, const Settings& settings, Patience patience);
Finding check_multicast(const Settings& settings, Patience patience);

}  // namespace weft::tool::doctor
