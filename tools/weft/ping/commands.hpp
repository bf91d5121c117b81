#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

Command ping_command();
Command mcast_command();

}  // namespace weft::tool
