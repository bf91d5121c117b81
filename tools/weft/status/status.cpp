// `weft status`: what a running job is waiting for.
#include "tools/weft/status/status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "tools/weft/display.hpp"
#include "tools/weft/status/screen.hpp"
#include "weft/monitor.hpp"

namespace weft::tool {
namespace {

using Json = nlohmann::json;
using std::chrono::milliseconds;

struct StatusOptions {
  std::string job;
  bool json = false;
  double timeout = 2;
};

struct Answer {
  Json json;
  status::Snapshot snapshot;
  std::vector<status::Finding> findings;
};

Result<Answer> ask(const RunningJob& job, milliseconds patience) {
  return ask_job(job, patience).and_then([&](const std::string& text) -> Result<Answer> {
    try {
      Answer answer{.json = Json::parse(text)};
      answer.snapshot = status::read_snapshot(answer.json, job.ranks);
      answer.findings = status::findings_in(answer.snapshot);
      return answer;
    } catch (const Json::exception&) {
      return tl::unexpected(
          Error{Status::protocol_error,
                "the job's answer is cut short, or from another release of Weft"});
    }
  });
}

/// A Slurm job's id stands for its step.
bool is_called(const RunningJob& job, const std::string& name) {
  return job.name == name || job.name.starts_with(name + '.') ||
         std::ranges::any_of(
             job.processes, [&](std::uint32_t process) { return std::to_string(process) == name; });
}

Result<RunningJob> choose_job(const std::string& name, milliseconds patience) {
  const RunningJobs found = find_jobs(patience);
  std::vector<RunningJob> fitting;
  std::vector<std::string> names;
  for (const RunningJob& job : found.jobs) {
    if (name.empty() || is_called(job, name)) fitting.push_back(job);
    names.push_back(fmt::format("{} ({})", printable(job.name),
                                count_text(std::max<std::size_t>(job.ranks, 1), "rank")));
  }
  if (fitting.size() == 1) return fitting[0];
  if (!fitting.empty()) {
    return tl::unexpected(Error{Status::invalid_argument,
                                "name one of your jobs on this host: " + list_text(names, 20)});
  }
  std::string why = name.empty()
                        ? "no job of yours runs on Weft on this host; run this on one of its nodes"
                        : fmt::format("no job or rank of yours on this host is called {}", name);
  if (!names.empty()) why += ". There is " + list_text(names, 20);
  if (found.silent != 0)
    why += fmt::format(". {} here gave no answer; if they are stopped, try another node",
                       count_text(found.silent, "process"));
  if (found.refused != 0)
    why += fmt::format(". {} of other users refused", count_text(found.refused, "process"));
  return tl::unexpected(Error{Status::not_found, why});
}

std::string json_of(Answer answer, const RunningJob& job) {
  answer.json.update({{"version", 1},
                      {"job", job.name},
                      {"ranks", job.ranks},
                      {"unasked", answer.snapshot.unasked},
                      {"findings", Json::array()}});
  for (const status::Finding& finding : answer.findings) {
    answer.json["findings"].push_back(
        {{"kind", finding.kind}, {"ranks", finding.ranks}, {"message", finding.message}});
  }
  return answer.json.dump(1) + '\n';
}

int show_status(const StatusOptions& options) {
  if (!(options.timeout >= 0.01 && options.timeout <= 3600)) {
    return show_error({Status::invalid_argument, "--timeout takes 0.01 to 3600 seconds"});
  }
  const milliseconds patience(static_cast<std::int64_t>(options.timeout * 1000));
  const Result<RunningJob> job = choose_job(options.job, patience);
  const Result<Answer> answer =
      job.and_then([&](const RunningJob& chosen) { return ask(chosen, patience); });
  if (!answer) return show_error(answer.error());
  fmt::print("{}", options.json ? json_of(*answer, *job)
                                : status::screen_of(answer->snapshot, answer->findings));
  return 0;
}

}  // namespace

void print_findings_of(const std::string& statistics) {
  constexpr milliseconds patience(1000);
  for (const RunningJob& job : find_jobs(patience).jobs) {
    if (statistics.empty() || job.statistics != statistics) continue;
    const Result<Answer> answer = ask(job, patience);
    if (!answer) {
      fmt::print(stderr, "weft: interrupted; the job gave no status\n");
      continue;
    }
    if (answer->findings.empty())
      fmt::print(stderr, "weft: interrupted; nothing is found to be wrong\n");
    for (const status::Finding& finding : answer->findings)
      fmt::print(stderr, "weft: interrupted. {}\n", printable(finding.message));
  }
}

Command status_command() {
  const auto options = std::make_shared<StatusOptions>();
  return {
      .name = "status",
      .summary = "Show what a running job is waiting for",
      .options = {{"job",
                   "Its name, Slurm's id or a rank's process id; needless if you have one job here",
                   &options->job, "JOB"},
                  {"--json", "Print everything, as JSON", &options->json},
                  {"--timeout", "How long a rank or a node may take to answer (2)",
                   &options->timeout, "SECONDS"}},
      .footer = "Run it on any of the job's nodes, as the job's user.",
      .run = [options] { return show_status(*options); }};
}

}  // namespace weft::tool
