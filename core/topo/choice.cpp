#include "core/topo/choice.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/topo/host_ports.hpp"
#include "core/topo/rail_plan.hpp"
#include "core/topo/ranking.hpp"

namespace weft {
namespace topo {
namespace {

/// Without a topology every port is equally near.
const Machine& host_machine_or_none() {
  static const auto* const none = new Machine;
  if (host_machine()) return *host_machine();
  fall_back("topology", fmt::format("{}, so the port is chosen without regard to distance; "
                                    "FI_WEFT_DEVICE names one",
                                    host_machine().error().message));
  return *none;
}

struct Choice {
  std::vector<PortDescription> ports;
  std::vector<RankedPort> rails;
};

Result<Choice> choose_anew(const Settings& settings) {
  std::vector<PortDescription> ports = host_ports(settings);
  if (ports.empty() && !settings.device.empty()) {
    warn_once("device", "FI_WEFT_DEVICE is set, but this host has no RDMA device");
  }
  const auto candidates = candidate_ports(ports, settings.device);
  if (!candidates) return fail(candidates);
  const Machine unneeded;
  const Machine& machine = std::ranges::count(ports, "", &PortDescription::problem) > 1
                               ? host_machine_or_none()
                               : unneeded;
  const Placement placement{process_binding(), local_rank()};
  locate_ports(ports, machine, placement);
  const std::size_t first = nearest_port(ports, *candidates, machine, placement);
  log(LogLevel::info, "using {}: {}", ports[first].name, ports[first].verdict);
  auto rails = rank_rails(ports, first, settings.device, machine, placement);
  return Choice{std::move(ports), std::move(rails)};
}

Result<const Choice*> choice_for(const Settings& settings) {
  static std::mutex mutex;
  // Never destroyed: other threads may open endpoints while the process exits.
  static auto& choices = *new std::map<std::string, Choice>;
  const std::string key =
      fmt::format("{} {} {}", settings.device, settings.gid, settings.pkey.value_or(0));
  const std::lock_guard lock(mutex);
  if (const auto known = choices.find(key); known != choices.end()) return &known->second;
  return choose_anew(settings).map([&](Choice made) { return &(choices[key] = std::move(made)); });
}

Result<Placement> placement_for(const SurveyOptions& options, const Machine& machine) {
  Placement placement{.local_rank = options.local_rank};
  if (!placement.local_rank) placement.local_rank = local_rank();
  if (!options.cpu) {
    if (options.topology.empty()) placement.cpus = process_binding();
    return placement;
  }
  const unsigned last = machine.cpus.empty() ? 0 : *machine.cpus.rbegin();
  placement.cpus = {static_cast<unsigned>(*options.cpu)};
  if (*options.cpu > last || domains_with(machine.numa_nodes, placement.cpus).empty()) {
    return fail(Status::invalid_argument, "the machine has no CPU {}; it has {}, numbered up to {}",
                *options.cpu, machine.cpus.size(), last);
  }
  return placement;
}

}  // namespace

// A port may have failed since the choice was made. The next then takes its place.
Result<std::vector<RailChoice>> choose_rails(const Settings& settings) {
  const auto choice = choice_for(settings);
  if (!choice) return fail(choice);
  verbs::PathOptions options = verbs::PathOptions::from(settings);
  std::vector<RailChoice> rails;
  std::optional<Error> first_error;
  for (const RankedPort& ranked : (*choice)->rails) {
    const PortDescription& described = (*choice)->ports[ranked.index];
    auto port = verbs::Port::open(described.device, described.number, options);
    if (!port) {
      log(LogLevel::debug, "{} is no rail: {}", described.name, port.error().message);
      if (!first_error) first_error = port.error();
      continue;
    }
    options.pkey = port->pkey;
    rails.push_back({std::move(*port), ranked.distance, described.subnet});
  }
  if (!rails.empty()) return rails;
  Error error = first_error.value();
  if (error.status == Status::not_found) error.status = Status::device_error;
  return Failure(error);
}

std::vector<std::shared_ptr<verbs::Device>> devices_of_rails(const Settings& settings) {
  std::vector<std::shared_ptr<verbs::Device>> devices;
  const auto choice = choice_for(settings);
  if (!choice) return devices;
  for (const RankedPort& ranked : (*choice)->rails) {
    const auto device = verbs::Device::open((*choice)->ports[ranked.index].device);
    if (device && std::ranges::count(devices, *device) == 0) devices.push_back(*device);
  }
  return devices;
}

Result<verbs::Port> choose_port(const Settings& settings) {
  return choose_rails(settings).map([](const auto& rails) { return rails.front().port; });
}

}  // namespace topo

Result<PortDescription> chosen_port(const Settings& settings) {
  return topo::choice_for(settings).map(
      [](const topo::Choice* choice) { return choice->ports[choice->rails.front().index]; });
}

Result<RailSurvey> survey_rails(const Settings& settings, const SurveyOptions& options) {
  const bool is_host = options.topology.empty();
  const Result<topo::Machine> machine =
      is_host ? topo::host_machine_or_none() : topo::machine_from_file(options.topology);
  if (!machine) return fail(machine);
  const auto placement = topo::placement_for(options, *machine);
  if (!placement) return fail(placement);

  PortSurvey survey{.ports = is_host ? topo::host_ports(settings) : machine->recorded_ports};
  topo::locate_ports(survey.ports, *machine, *placement);
  survey.chosen = topo::candidate_ports(survey.ports, settings.device).map([&](const auto& kept) {
    return topo::nearest_port(survey.ports, kept, *machine, *placement);
  });
  if (!is_host && survey.ports.empty()) {
    survey.chosen = fail(Status::not_found, "{} records no RDMA port; export it with I/O devices",
                         options.topology);
  }
  if (!survey.chosen) return RailSurvey{std::move(survey)};

  const auto ranked =
      topo::rank_rails(survey.ports, *survey.chosen, settings.device, *machine, *placement);
  std::vector<topo::RailFacts> facts;
  facts.reserve(ranked.size());
  for (const topo::RankedPort& rail : ranked) {
    facts.push_back({true, false, rail.distance, survey.ports[rail.index].subnet});
  }
  RailSurvey whole{std::move(survey)};
  for (const RailRole role : topo::plan_rails(facts, settings.max_rails)) {
    whole.rails.push_back({ranked[whole.rails.size()].index, role});
  }
  return whole;
}

Result<PortSurvey> survey_ports(const Settings& settings, const SurveyOptions& options) {
  return survey_rails(settings, options).map([](const RailSurvey& whole) { return whole.ports; });
}

}  // namespace weft
