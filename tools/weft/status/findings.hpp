#pragma once

#include "tools/weft/status/snapshot.hpp"

namespace weft::tool::status {

struct Finding {
  std::string kind;  ///< See docs/status.md.
  Ranks ranks;       ///< Those to look at.
  std::string message;
};

/// What is wrong with the job, with causes before their effects.
std::vector<Finding> findings_in(const Snapshot& snapshot);

}  // namespace weft::tool::status
