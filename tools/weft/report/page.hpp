#pragma once

#include <string>

#include "tools/weft/report/job.hpp"

namespace weft::tool {

/// The report and the traffic matrix as one HTML page that has no script and loads nothing.
std::string report_page(const Job& job, const std::vector<std::string>& notes);

}  // namespace weft::tool
