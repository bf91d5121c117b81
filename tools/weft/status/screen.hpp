#pragma once

#include "tools/weft/status/findings.hpp"

namespace weft::tool::status {

/// The findings, then the ranks. Those in the same state are folded together, so it fits a screen.
std::string screen_of(const Snapshot& snapshot, const std::vector<Finding>& findings);

}  // namespace weft::tool::status
