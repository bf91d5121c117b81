#pragma once

#include <string>

#include "tools/weft/run/variables.hpp"
#include "weft/error.hpp"

namespace weft::tool {

/// Runs `command` with exactly these variables and passes on the signals that it has not had too.
/// Gives its status as a shell would.
Result<int> run_child(const Words& command, const Variables& variables);

/// The start of what `command` prints on both its outputs within a minute.
Result<std::string> output_of(const Words& command);

}  // namespace weft::tool
