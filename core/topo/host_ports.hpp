#pragma once

#include <vector>

#include "core/verbs/port.hpp"
#include "weft/ports.hpp"

namespace weft::topo {

PortDescription describe_port(const verbs::PortStatus& status);

/// This host's ports as they are now, with all that is known without the topology.
std::vector<PortDescription> host_ports(const Settings& settings);

}  // namespace weft::topo
