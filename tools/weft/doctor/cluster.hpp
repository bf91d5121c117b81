#pragma once

#include "tools/weft/doctor/comparison.hpp"
#include "tools/weft/doctor/launcher.hpp"

namespace weft::tool::doctor {

/// Every rank calls this with what it found on its host. Each then sends to one rank of every
/// other node. Rank 0 gets a report for each node; the others get none.
Result<std::vector<NodeReport>> examine_cluster(Launcher& launcher, Findings findings,
                                                Patience patience);

}  // namespace weft::tool::doctor
