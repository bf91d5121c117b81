#include "tools/weft/run/summary.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tools/weft/run/variables.hpp"
#include "weft/settings.hpp"

namespace weft::tool {
namespace {

// Other hosts do not see this one's temporary folder, but on most clusters they do see the
// working folder and the home folder.
std::string make_statistics_folder(bool may_span_hosts) {
  const Variables variables = inherited_variables();
  std::error_code error;
  Words parents = {value_in(variables, "TMPDIR"), "/tmp", "."};
  if (may_span_hosts) parents.insert(parents.begin(), {".", value_in(variables, "HOME")});
  for (const std::string& parent : parents) {
    if (parent.empty()) continue;
    std::string path =
        (std::filesystem::absolute(parent, error) / ".weft-run-XXXXXX").lexically_normal();
    if (::mkdtemp(path.data()) != nullptr) return path;
  }
  return {};
}

std::set<std::string> statistics_files_in(const std::string& folder) {
  std::set<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".json") files.insert(entry->path());
  }
  return files;
}

struct SeenSoFar {
  std::size_t processes = 0;
  std::size_t ranks = 0;
  std::string ports;
  std::array<std::uint64_t, all_lanes.size()> bytes{};
  std::uint64_t messages = 0;
  std::uint64_t retransmits = 0;
  std::string fall_backs;
};

void add_file(SeenSoFar& seen, const std::string& path) {
  const auto json = nlohmann::json::parse(std::ifstream(path), nullptr, false);
  if (!json.is_object() || !json.contains("lanes")) return;
  ++seen.processes;
  if (json["ranks"].is_number()) seen.ranks = json["ranks"];
  seen.ports = merge_lists(seen.ports, json.value("port", ""), ',');
  for (const Lane lane : all_lanes) {
    const auto& traffic = json["lanes"][std::string(to_string(lane))];
    seen.bytes.at(static_cast<std::size_t>(lane)) += traffic.value("bytes", 0UL);
    seen.messages += traffic.value("messages", 0UL);
  }
  seen.retransmits += json.value("retransmits", 0UL);
  for (const auto& item : json["fallbacks"].items()) {
    seen.fall_backs = merge_lists(seen.fall_backs, item.key(), ',');
  }
}

std::string describe_seen(const SeenSoFar& seen) {
  std::string lanes;
  for (const Lane lane : all_lanes) {
    lanes += fmt::format("{}{} {} B", lanes.empty() ? "" : ", ", to_string(lane),
                         seen.bytes.at(static_cast<std::size_t>(lane)));
  }
  return fmt::format("{} ranks on {}; {}; {} retransmissions; {}", seen.processes,
                     seen.ports.empty() ? "no port" : seen.ports, lanes, seen.retransmits,
                     seen.fall_backs.empty() ? "no fall-backs" : "fall-backs: " + seen.fall_backs);
}

}  // namespace

JobRecord::JobRecord(std::string chosen, bool may_span_hosts)
    : folder_(std::move(chosen)), is_temporary_(folder_.empty()) {
  if (is_temporary_) folder_ = make_statistics_folder(may_span_hosts);
  earlier_files_ = statistics_files_in(folder_);
}

JobRecord::~JobRecord() {
  std::error_code ignored;
  if (is_temporary_ && !folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

Summary JobRecord::summarise(bool succeeded) const {
  SeenSoFar seen;
  for (const std::string& file : statistics_files_in(folder_)) {
    if (!earlier_files_.contains(file)) add_file(seen, file);
  }
  if (seen.processes == 0) return {"no rank left statistics", succeeded};
  return {describe_seen(seen), false};
}

}  // namespace weft::tool
