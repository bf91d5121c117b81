#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

Command doctor_command();

}  // namespace weft::tool
