#pragma once

#include <string>

#include "weft/rails.hpp"
#include "weft/statistics.hpp"

namespace weft {

/// Sums counts, keeps the higher of each peak, and merges the entries for one peer.
void add_statistics(Statistics& total, const Statistics& more);

/// Replaces `folder`/`name` in one step, making the folder if need be.
Result<> write_statistics_file(const Statistics& statistics, const RailReport& rails,
                               const std::string& folder, const std::string& name);
void record_statistics(const Statistics& statistics, const RailReport& rails);

}  // namespace weft
