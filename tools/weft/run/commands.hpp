#pragma once

#include "tools/weft/command.hpp"
#include "tools/weft/run/setup.hpp"

namespace weft::tool {

/// --route and --mpi.
std::vector<Option> request_options(Request& request);

Command run_command();
Command env_command();

}  // namespace weft::tool
