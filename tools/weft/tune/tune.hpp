#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

/// Gives the thresholds of the collectives from a job that times them.
Command tune_command();

}  // namespace weft::tool
