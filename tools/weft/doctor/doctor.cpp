// `weft doctor`: checks a host or, under a launcher, a job's nodes, and says how to mend them.
#include "tools/weft/doctor/doctor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tools/weft/display.hpp"
#include "tools/weft/doctor/checks.hpp"
#include "tools/weft/doctor/cluster.hpp"

namespace weft::tool {
namespace doctor {
namespace {

struct DoctorOptions {
  bool json = false;
  bool strict = false;
  double timeout = 10;

  Patience patience() const { return Patience(static_cast<Patience::rep>(timeout * 1000)); }
};

const char* severity_name(Severity severity) {
  return std::array{"ok", "note", "warning", "failure"}[static_cast<std::size_t>(severity)];
}

Findings examine_host(Patience patience) {
  const Result<Settings>& settings = process_settings();
  if (!settings) {
    return {{"settings", Severity::failure, settings.error().message,
             "Correct or remove that setting. Nothing else is checked until then."}};
  }
  Findings findings = {{"settings", Severity::ok, "all values are valid"}};
  const auto add = [&](const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
  };
  add({check_single_copy(*settings), check_userfaultfd(*settings), check_provider()});
  add(check_mpi());
  add(check_ports(*settings));
  add({check_locked_memory(chosen_port(*settings).has_value())});
  for (const Lane lane : all_lanes) add({check_lane(lane, *settings, patience)});
  add({check_multicast(*settings, patience)});
  return findings;
}

std::size_t count_of(const Findings& findings, Severity severity) {
  return std::count_if(findings.begin(), findings.end(),
                       [&](const Finding& finding) { return finding.severity == severity; });
}

void print_findings(const Findings& findings, std::size_t node_count) {
  for (const Finding& finding : findings) {
    const bool partial = !finding.nodes.empty() && finding.nodes.size() < node_count;
    fmt::print("{:<8} {:<14} {}{}\n", severity_name(finding.severity), finding.check,
               partial ? printable(fmt::format("[{}] ", list_text(finding.nodes))) : "",
               printable(finding.text));
    if (!finding.remedy.empty()) fmt::print("{:<23} Remedy: {}\n", "", finding.remedy);
  }
  fmt::print("\n{}, {} on {}.\n", count_text(count_of(findings, Severity::failure), "failure"),
             count_text(count_of(findings, Severity::warning), "warning"),
             count_text(node_count, "node"));
}

void print_findings_json(const Findings& findings, std::size_t node_count, bool healthy) {
  nlohmann::json json = {{"version", 1},
                         {"healthy", healthy},
                         {"nodes", node_count},
                         {"failures", count_of(findings, Severity::failure)},
                         {"warnings", count_of(findings, Severity::warning)}};
  for (const Finding& finding : findings) {
    json["findings"].push_back({{"check", finding.check},
                                {"status", severity_name(finding.severity)},
                                {"message", finding.text},
                                {"remedy", finding.remedy},
                                {"nodes", finding.nodes}});
  }
  fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

int give_verdict(const Findings& findings, std::size_t node_count, const DoctorOptions& options) {
  const bool healthy = count_of(findings, Severity::failure) == 0 &&
                       (!options.strict || count_of(findings, Severity::warning) == 0);
  if (options.json) {
    print_findings_json(findings, node_count, healthy);
  } else {
    print_findings(findings, node_count);
  }
  std::fflush(stdout);
  return healthy ? 0 : exit_failure;
}

int give_up_on_cluster(Findings findings, const Error& error, const DoctorOptions& options) {
  findings.push_back({"reachability", Severity::failure,
                      "the ranks cannot exchange addresses: " + error.message,
                      "Use mpirun, mpiexec, or srun with --mpi=pmix or --mpi=pmi2, and have the "
                      "launcher's libpmix in LD_LIBRARY_PATH."});
  return give_verdict(findings, 1, options);
}

int run_doctor(const DoctorOptions& options) {
  if (!(options.timeout >= 0.1 && options.timeout <= 3600)) {
    return show_error({Status::invalid_argument, "--timeout must be from 0.1 to 3600 seconds"});
  }
  const Findings findings = examine_host(options.patience());
  const auto launcher = Launcher::connect();
  if (!launcher) return give_up_on_cluster(findings, launcher.error(), options);
  if (!*launcher) return give_verdict(findings, 1, options);

  const auto nodes = examine_cluster(**launcher, findings, options.patience());
  if (!nodes) return give_up_on_cluster(findings, nodes.error(), options);
  const int status =
      nodes->empty() ? 0 : give_verdict(compare_nodes(*nodes), nodes->size(), options);
  (void)(*launcher)->publish("done", "");  // A rank's values may go when it does.
  return status;
}

}  // namespace
}  // namespace doctor

Command doctor_command() {
  const auto options = std::make_shared<doctor::DoctorOptions>();
  return {.name = "doctor",
          .summary = "Check this host, or under mpirun all nodes, and say how to mend them",
          .options = {{"--json", "Print the findings as JSON", &options->json},
                      {"--strict", "Exit with 1 for warnings too, not only for failures",
                       &options->strict},
                      {"--timeout", "How long each test may take (default: 10)", &options->timeout,
                       "SECONDS"}},
          .footer =
              "To check that all nodes reach each other:\n"
              "  mpirun --map-by ppr:1:node weft doctor",
          .run = [options] { return doctor::run_doctor(*options); }};
}

}  // namespace weft::tool
