#pragma once

#include "tools/weft/report/tables.hpp"

// What has held a job up: ranks, ports and links.
namespace weft::tool {

/// An event that ranks of one node have seen within a second of each other.
struct NodeEvent {
  std::string node;
  EventRecord event;
  std::size_t ranks = 1;
  /// For a port that went down: when it came back, or else the time of the node's last file.
  std::uint64_t end_ms = 0;
  bool has_ended = false;
};

/// By time.
std::vector<NodeEvent> time_line(const Job& job);
/// Such as "12:00:03.250", in UTC.
std::string clock_text(std::uint64_t time_ms);

/// One sentence at least.
std::vector<std::string> findings_on(const Job& job);

Table wait_table(const Job& job, const std::vector<Flow>& flows);
Table time_line_table(const Job& job);
Table port_error_table(const Job& job);

}  // namespace weft::tool
