#pragma once

#include <string>

#include "tools/weft/command.hpp"

namespace weft::tool {

Command status_command();

/// Prints the findings on the job with this statistics folder to standard error, if it has a rank
/// on this host. It takes a few seconds at most.
void print_findings_of(const std::string& statistics);

}  // namespace weft::tool
