#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

Command run_command();
Command env_command();

}  // namespace weft::tool
