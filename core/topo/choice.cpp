#include "core/topo/choice.hpp"

#include <map>
#include <mutex>

#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/topo/host_ports.hpp"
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

Result<PortDescription> choose_anew(const Settings& settings) {
  std::vector<PortDescription> ports = host_ports(settings);
  if (ports.empty() && !settings.device.empty()) {
    warn_once("device", "FI_WEFT_DEVICE is set, but this host has no RDMA device");
  }
  const auto candidates = candidate_ports(ports, settings.device);
  if (!candidates) return fail(candidates);
  const Machine unneeded;
  const Machine& machine = candidates->size() > 1 ? host_machine_or_none() : unneeded;
  const Placement placement{process_binding(), local_rank()};
  locate_ports(ports, machine, placement);
  const PortDescription& port = ports[nearest_port(ports, *candidates, machine, placement)];
  log(LogLevel::info, "using {}: {}", port.name, port.verdict);
  return port;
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

Result<verbs::Port> choose_port(const Settings& settings) {
  const auto chosen = chosen_port(settings);
  if (!chosen) return fail(chosen);
  auto port = verbs::Port::open(chosen->device, chosen->number, verbs::PathOptions::from(settings));
  if (!port && port.error().status == Status::not_found) port.error().status = Status::device_error;
  return port;
}

}  // namespace topo

Result<PortDescription> chosen_port(const Settings& settings) {
  static std::mutex mutex;
  // Never destroyed: other threads may open endpoints while the process exits.
  static auto& choices = *new std::map<std::string, PortDescription>;
  const std::string key =
      fmt::format("{} {} {}", settings.device, settings.gid, settings.pkey.value_or(0));
  const std::lock_guard lock(mutex);
  if (const auto known = choices.find(key); known != choices.end()) return known->second;
  auto port = topo::choose_anew(settings);
  if (port) choices[key] = *port;
  return port;
}

Result<PortSurvey> survey_ports(const Settings& settings, const SurveyOptions& options) {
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
  return survey;
}

}  // namespace weft
