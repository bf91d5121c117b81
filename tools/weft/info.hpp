#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

Command info_command();

}  // namespace weft::tool
