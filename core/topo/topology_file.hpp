#pragma once

#include <string>

#include "weft/error.hpp"

namespace weft::topo {

/// The text of an hwloc XML export, with what hwloc would crash without filled in.
Result<std::string> read_topology_file(const std::string& path);

/// Why hwloc has refused that text.
Error topology_refusal(const std::string& path, const std::string& text);

}  // namespace weft::topo
