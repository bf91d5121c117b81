#pragma once

#include "tools/weft/command.hpp"

namespace weft::tool {

/// Runs the doctor, data checks and benchmarks across hosts, and writes one file.
Command survey_command();

}  // namespace weft::tool
