// `weft report`: what a job's statistics files say.
#include "tools/weft/report/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "tools/weft/report/culprits.hpp"
#include "tools/weft/report/page.hpp"

namespace weft::tool {
namespace {

struct ReportOptions {
  std::vector<std::string> paths;
  std::string job;
  bool html = false;
};

std::vector<std::string> job_names(const Job& job) {
  std::set<std::string> names;
  for (const ProcessRecord& process : job.processes) {
    if (!process.job.empty()) names.insert(process.job);
  }
  return {names.begin(), names.end()};
}

Result<> keep_one_job(Job& job, std::string name) {
  const std::vector<std::string> names = job_names(job);
  if (name == "latest") {
    name = std::max_element(job.processes.begin(), job.processes.end(), [](auto& a, auto& b) {
             return a.figure("time") < b.figure("time");
           })->job;
  }
  std::erase_if(job.processes, [&](const ProcessRecord& process) { return process.job != name; });
  if (!job.processes.empty()) return {};
  return tl::unexpected(Error{Status::invalid_argument,
                              fmt::format("no file is of job {}; the folder names {}", name,
                                          names.empty() ? "no job" : printable(list_text(names)))});
}

/// Whatever makes the sums mean less than they seem to.
std::vector<std::string> notes_on(const Job& job) {
  std::vector<std::string> notes;
  notes.reserve(job.skipped.size());
  for (const std::string& why : job.skipped) notes.push_back("left out: " + why);
  std::set<std::uint64_t> ranks;
  bool repeated = false;
  for (const ProcessRecord& process : job.processes) {
    if (process.rank && !ranks.insert(*process.rank).second) repeated = true;
  }
  if (const auto names = job_names(job); names.size() > 1) {
    notes.push_back(
        fmt::format("this sums {} jobs ({}); choose one with --job NAME or --job latest",
                    names.size(), list_text(names)));
  } else if (repeated) {
    notes.emplace_back("this sums several runs; give each run its own FI_WEFT_STATS folder");
  }
  if (const auto unfinished = std::ranges::count(job.processes, false, &ProcessRecord::is_final)) {
    notes.push_back(
        fmt::format("{} did not finish; the figures are those of up to two seconds before the end, "
                    "or before now",
                    count_text(unfinished, "rank")));
  }
  const std::uint64_t size = job.highest("ranks");
  std::vector<std::string> missing;
  for (std::uint64_t rank = 0; rank < size && missing.size() < 8; ++rank) {
    if (!ranks.contains(rank)) missing.push_back(std::to_string(rank));
  }
  if (!missing.empty()) {
    notes.push_back(
        fmt::format("no file from rank {}{}; a rank leaves none if it is killed at once or cannot "
                    "write to this folder",
                    list_text(missing), size > ranks.size() + missing.size() ? " and others" : ""));
  }
  return notes;
}

Result<Job> job_for(const ReportOptions& options) {
  const std::string& folder = options.paths.front();
  Result<Job> job = statistics_files(folder).map(read_job);
  if (!job) return job;
  if (job->processes.empty()) {
    const std::string why = job->skipped.empty() ? "run the job with FI_WEFT_STATS=" + folder
                                                 : printable(list_text(job->skipped, 3));
    return tl::unexpected(
        Error{Status::not_found, fmt::format("{} has no statistics files: {}", folder, why)});
  }
  if (options.job.empty()) return job;
  return keep_one_job(*job, options.job).map([&] { return std::move(*job); });
}

std::string report_text(const Job& job, const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& finding : findings_on(job)) text += printable(finding) + '\n';
  text += summary_line(job) + '\n';
  for (const std::string& note : notes) text += fmt::format("Note: {}\n", printable(note));
  for (const Table& table : report_tables(job)) text += '\n' + to_text(table);
  return text;
}

int write_report(ReportOptions options) {
  if (options.paths.size() > (options.html ? 2 : 1)) {
    return show_error({Status::invalid_argument, "usage: weft report DIR [--html [FILE]]"});
  }
  // The folder and the page may come in either order.
  if (!statistics_files(options.paths.front()) && statistics_files(options.paths.back())) {
    std::swap(options.paths.front(), options.paths.back());
  }
  const Result<Job> job = job_for(options);
  if (!job) return show_error(job.error());
  const std::string text = (options.html ? report_page : report_text)(*job, notes_on(*job));
  const bool to_file = options.paths.size() == 2;
  const bool written = to_file ? (std::ofstream(options.paths.back()) << text).flush().good()
                               : std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  if (written) return 0;
  return show_error(
      {Status::system_error,
       fmt::format("cannot write {}: {}", to_file ? options.paths.back() : "the report",
                   std::generic_category().message(errno))});
}

}  // namespace

Command report_command() {
  const auto options = std::make_shared<ReportOptions>();
  return {.name = "report",
          .summary = "Summarise the statistics that a job left in FI_WEFT_STATS",
          .options = {{.name = "paths",
                       .help = "The statistics folder and, with --html, a file for the page",
                       .target = &options->paths,
                       .value_name = "DIR [FILE]",
                       .required = true},
                      {"--html", "Make one self-contained page, with the traffic matrix",
                       &options->html},
                      {"--job", "Only this job, or `latest`, of several in the folder",
                       &options->job, "NAME"}},
          .footer = "Examples:\n  weft report stats\n  weft report stats --html report.html",
          .run = [options] { return write_report(*options); }};
}

}  // namespace weft::tool
