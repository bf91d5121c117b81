#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

Command report_command();

}  // namespace weft::tool
