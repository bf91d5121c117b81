#pragma once

#include <vector>

#include "core/verbs/port.hpp"
#include "weft/ports.hpp"

namespace weft::topo {

verbs::PathOptions path_options(const Settings& settings);

PortDescription describe_port(const verbs::PortStatus& status);

/// This host's ports as they are now, with all that is known without the topology.
std::vector<PortDescription> host_ports(const Settings& settings);

}  // namespace weft::topo
