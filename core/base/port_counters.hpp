#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace weft {

/// By the kernel's names.
using PortCounters = std::map<std::string, std::uint64_t>;

/// Those of a port's error counters that its driver has. `port` is such as "mlx5_0:1".
PortCounters read_port_errors(const std::string& port,
                              const std::string& devices = "/sys/class/infiniband");

/// From now on, port_errors() covers this port. Both are safe on any thread.
void watch_port_errors(const std::string& port);
/// How far each port's counters have risen since. They count for all users of the port.
std::map<std::string, PortCounters> port_errors();

}  // namespace weft
