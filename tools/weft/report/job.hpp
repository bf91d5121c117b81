#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/error.hpp"
#include "weft/rails.hpp"
#include "weft/statistics.hpp"

// A job as its statistics files describe it.
namespace weft::tool {

struct RailRecord {
  std::string port;
  std::string role;
  std::uint64_t bytes = 0;
  std::uint64_t read_bytes = 0;
};

struct EventRecord {
  std::uint64_t time_ms = 0;
  std::string kind;
  std::string port;
  std::string text;
};

struct ProcessRecord {
  std::string job;
  std::optional<std::uint64_t> rank;
  std::string node;  ///< NODE_ID, or else the host's name.
  std::string port;
  std::string route;  ///< Empty unless an MPI library or libfabric opened the endpoint.
  std::vector<std::uint64_t> endpoints;
  std::vector<PeerStatistics> peers;
  std::vector<RailRecord> rails;
  std::vector<RailMove> moves;
  /// Every whole number in the file, by its dotted key, such as "lanes.rc.bytes".
  std::map<std::string, std::uint64_t> figures;
  std::map<std::string, std::string> fall_backs;  ///< The message for each key.
  std::vector<EventRecord> events;
  std::string id;        ///< Empty in the files of the first release.
  bool is_final = true;  ///< Otherwise the process was still running.

  std::uint64_t figure(const std::string& key) const;
  /// Those whose keys begin so, by the rest of the key.
  std::map<std::string, std::uint64_t> figures_under(const std::string& prefix) const;
  /// "rank 3", or "process 4711" outside MPI.
  std::string label() const;
};

struct Job {
  std::vector<ProcessRecord> processes;  ///< By rank.
  std::vector<std::string> skipped;      ///< Why each unusable file is.

  std::uint64_t total(const std::string& key) const;
  std::uint64_t highest(const std::string& key) const;
};

/// The paths of the .json and .jsonl files in `folder`.
Result<std::set<std::string>> statistics_files(const std::string& folder);

Job read_job(const std::set<std::string>& files);

/// Ranks, ports, bytes per lane, retransmissions, fall-backs and the route, on one line.
std::string summary_line(const Job& job);

}  // namespace weft::tool
