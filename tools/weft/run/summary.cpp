#include "tools/weft/run/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "tools/weft/report/job.hpp"
#include "tools/weft/run/runtime.hpp"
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
  const std::string name = fmt::format("{}XXXXXX", temporary_statistics_prefix);
  for (const std::string& parent : parents) {
    if (parent.empty()) continue;
    std::string path = (std::filesystem::absolute(parent, error) / name).lexically_normal();
    if (::mkdtemp(path.data()) != nullptr) return path;
  }
  return {};
}

std::set<std::string> statistics_files_in(const std::string& folder) {
  return statistics_files(folder).value_or(std::set<std::string>());
}

bool lanes_were_used(const Job& job) {
  return std::any_of(all_lanes.begin(), all_lanes.end(), [&](Lane lane) {
    return job.total(fmt::format("lanes.{}.messages", to_string(lane))) > 0;
  });
}

bool is_whole_and_on_one_node(const Job& job) {
  const auto is_with_the_first = [&](const ProcessRecord& process) {
    return process.node == job.processes.front().node;
  };
  return std::ranges::all_of(job.processes, is_with_the_first) &&
         job.processes.size() >= job.highest("ranks");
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

Summary JobRecord::summarise(bool succeeded, bool mpich_serves_node) const {
  std::set<std::string> files = statistics_files_in(folder_);
  std::erase_if(files, [&](const std::string& file) { return earlier_files_.contains(file); });
  const Job job = read_job(files);
  if (job.processes.empty() && !succeeded) return {"the job failed before any rank reported"};
  if (job.processes.empty()) {
    return {
        "no rank reported, so nothing shows that Weft carried this job. If it used MPI, set "
        "FI_WEFT_STATS to a folder that its hosts share with this one, and run `weft doctor`",
        true};
  }
  const bool has_peers = job.processes.size() > 1 || job.highest("ranks") > 1;
  if (succeeded && has_peers && !lanes_were_used(job)) {
    if (mpich_serves_node && is_whole_and_on_one_node(job)) {
      return {fmt::format(
          "{} ranks on one node, where MPICH uses its own shared memory, so Weft carried nothing; "
          "{}=1 gives that traffic to Weft",
          job.processes.size(), mpich_no_local_variable)};
    }
    return {"Weft carried no messages for the ranks that reported: " + summary_line(job), true};
  }
  return {summary_line(job)};
}

}  // namespace weft::tool
