#pragma once

#include <optional>
#include <vector>

#include "tools/weft/display.hpp"
#include "tools/weft/report/job.hpp"

namespace weft::tool {

/// What one process sent to another. Both are indices into Job::processes.
struct Flow {
  std::size_t from = 0;
  std::optional<std::size_t> to;  ///< Empty if that process left no file.
  PeerStatistics traffic;
};

std::vector<Flow> flows_of(const Job& job);

/// The report's tables, in reading order. None is empty.
std::vector<Table> report_tables(const Job& job);

}  // namespace weft::tool
