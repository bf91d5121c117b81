// `weft info`: the ports, which one is chosen and why, and the settings in force.
#include "tools/weft/info.hpp"

#include <fmt/core.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "tools/weft/display.hpp"
#include "weft/ports.hpp"
#include "weft/version.hpp"

namespace weft::tool {
namespace {

struct InfoOptions {
  SurveyOptions survey;
  bool json = false;
  bool settings = false;
};

template <typename T>
nlohmann::json or_null(const T& value) {
  return value == T{} ? nlohmann::json() : nlohmann::json(value);
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string gid_text(const PortDescription& port) {
  return port.gid == verbs::Gid{} ? "" : to_string(port.gid);
}

std::string pci_text(const PortDescription& port) { return port.pci ? to_string(*port.pci) : ""; }

std::string numbers_text(const std::vector<unsigned>& numbers) {
  std::string text;
  for (const unsigned number : numbers)
    text += fmt::format("{}{}", text.empty() ? "" : ",", number);
  return text;
}

nlohmann::json port_json(const PortDescription& port) {
  constexpr std::array nearness = {"numa_node", "package", "remote", "unknown"};
  return {{"name", port.name},
          {"state", port.state},
          {"usable", port.problem.empty()},
          {"problem", or_null(port.problem)},
          {"link", port.is_ethernet ? "roce" : "ib"},
          {"rate_gbps", or_null(port.gigabits_per_second)},
          {"mtu", or_null(port.mtu)},
          {"lid", or_null(port.lid)},
          {"gid", or_null(gid_text(port))},
          {"pci", or_null(pci_text(port))},
          {"numa_nodes", port.numa_nodes},
          {"packages", port.packages},
          {"nearness", nearness[static_cast<std::size_t>(port.nearness)]},
          {"verdict", port.verdict}};
}

void print_info_json(const RailSurvey& whole, const Settings& settings) {
  const PortSurvey& survey = whole.ports;
  nlohmann::json json = {
      {"version", 1}, {"weft", version().text}, {"ports", nlohmann::json::array()}};
  for (const PortDescription& port : survey.ports) json["ports"].push_back(port_json(port));
  json["rails"] = nlohmann::json::array();
  for (const RailSurvey::Rail& rail : whole.rails) {
    json["rails"].push_back(
        {{"port", survey.ports[rail.port].name}, {"role", to_string(rail.role)}});
  }
  json["chosen"] = or_null(survey.chosen ? survey.ports[*survey.chosen].name : "");
  json["reason"] =
      survey.chosen ? survey.ports[*survey.chosen].verdict : survey.chosen.error().message;
  for (const SettingDescription& setting : describe_settings(settings)) {
    json["settings"][setting.name] = or_null(setting.value);
  }
  fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::vector<std::string> port_row(const PortDescription& port) {
  return {port.name,
          port.state,
          port.is_ethernet ? "RoCE" : "IB",
          port.gigabits_per_second > 0 ? fmt::format("{}", port.gigabits_per_second) : "-",
          port.mtu > 0 ? std::to_string(port.mtu) : "-",
          or_dash(gid_text(port)),
          or_dash(pci_text(port)),
          or_dash(numbers_text(port.numa_nodes)),
          or_dash(numbers_text(port.packages))};
}

void print_ports(const PortSurvey& survey) {
  Table table{
      .headings = {"Port", "State", "Link", "Gb/s", "MTU", "GID", "PCI", "NUMA", "Package"}};
  for (const PortDescription& port : survey.ports) table.rows.push_back(port_row(port));
  if (!table.rows.empty()) fmt::print("{}\n", to_text(table));
  if (!survey.chosen) {
    if (survey.chosen.error().status != Status::not_found) return;
    fmt::print("No port: {}.\nJobs on one node run on the shm lane.\n",
               survey.chosen.error().message);
    return;
  }
  const PortDescription& chosen = survey.ports[*survey.chosen];
  fmt::print("Chosen: {} ({})\n", printable(chosen.name), printable(chosen.verdict));
  for (const PortDescription& port : survey.ports) {
    if (&port == &chosen) continue;
    fmt::print("  {}\n",
               printable(port.problem.empty() ? fmt::format("{} is {}", port.name, port.verdict)
                                              : port.problem));
  }
}

void print_rails(const RailSurvey& survey) {
  if (survey.rails.size() < 2) return;
  std::vector<std::string> rails;
  rails.reserve(survey.rails.size());
  for (const RailSurvey::Rail& rail : survey.rails) {
    rails.push_back(
        fmt::format("{} ({})", survey.ports.ports[rail.port].name, to_string(rail.role)));
  }
  fmt::print("Rails: {}\n", printable(list_text(rails)));
}

void print_settings(const Settings& settings) {
  const auto defaults = describe_settings();
  const auto current = describe_settings(settings);
  Table table{.headings = {"Setting", "Value", "Default", "Valid"}};
  for (std::size_t i = 0; i < current.size(); ++i) {
    table.rows.push_back({"FI_WEFT_" + current[i].name, or_dash(current[i].value),
                          or_dash(defaults[i].value), current[i].valid});
  }
  fmt::print("{}", to_text(table));
}

int show_info(const InfoOptions& options) {
  const Result<Settings>& settings = process_settings();
  if (!settings) return show_error(settings.error());
  if (options.settings && !options.json) {
    print_settings(*settings);
    return 0;
  }
  const Result<RailSurvey> survey = survey_rails(*settings, options.survey);
  if (!survey) return show_error(survey.error());
  if (options.json) {
    print_info_json(*survey, *settings);
  } else {
    print_ports(survey->ports);
    print_rails(*survey);
  }
  const Result<std::size_t>& chosen = survey->ports.chosen;
  if (chosen || chosen.error().status == Status::not_found) return 0;
  std::fflush(stdout);
  return show_error(chosen.error());
}

}  // namespace

Command info_command() {
  const auto options = std::make_shared<InfoOptions>();
  return {.name = "info",
          .summary = "Show the RDMA ports, which one is chosen and why",
          .options = {{"--json", "Print ports, choice and settings as JSON", &options->json},
                      {"--settings", "Show the settings in force instead", &options->settings},
                      {"--topology", "Answer for the machine in this hwloc XML export",
                       &options->survey.topology, "FILE"},
                      {"--cpu", "Answer for a process bound to this CPU, as numbered by taskset",
                       &options->survey.cpu, "N"},
                      {"--local-rank", "Answer for this rank among those on the node",
                       &options->survey.local_rank, "N"}},
          .run = [options] { return show_info(*options); }};
}

}  // namespace weft::tool
