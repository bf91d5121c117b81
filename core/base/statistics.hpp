#pragma once

#include <functional>
#include <span>
#include <string>

#include "weft/rails.hpp"
#include "weft/statistics.hpp"

namespace weft {

/// Sums counts, keeps the higher of each peak, and merges the entries for one peer.
void add_statistics(Statistics& total, const Statistics& more);

/// Whether `weft run` made it, and will remove it.
bool is_temporary_folder(const std::string& folder);
/// As text, since many JSON readers round 64-bit numbers.
std::string endpoint_text(std::uint64_t endpoint);

/// Replaces `folder`/`name` in one step, making the folder if need be.
Result<> replace_statistics_file(std::string_view text, const std::string& folder,
                                 const std::string& name);
void record_statistics(const Statistics& statistics, const RailReport& rails);

/// Of an endpoint that has not closed yet.
struct OpenStatistics {
  Statistics statistics;
  RailReport rails;
};

/// Writes the process's file as if these had closed, unless `hand_over` takes it. That gets a line
/// with the process's id in statistics, and one with the JSON.
void checkpoint_statistics(std::span<const OpenStatistics> open,
                           const std::function<bool(const std::string&)>& hand_over);

}  // namespace weft
