// `weft soft-control`: changes the software fabric that it runs on.
#include <fmt/core.h>

#include <memory>

#include "plugin/softhca/fabric/registry.hpp"
#include "plugin/softhca/fabric/responder.hpp"
#include "plugin/softhca/fabric/subnet.hpp"
#include "tools/weft/soft.hpp"

namespace weft::tool {
namespace soft_fabric {
namespace {

using soft::QueueKind;

struct ControlOptions {
  std::string action;
  std::optional<std::uint64_t> node, port, pid, rank, queue_pair;
  std::string device;
  std::string queue_pair_type;
  FaultOptions faults;
};

bool admits(const std::optional<std::uint64_t>& wanted, std::uint64_t value) {
  return !wanted || *wanted == value;
}

bool selects(const ControlOptions& options, const soft::Device& device) {
  return !device.removed && admits(options.node, device.node) &&
         (options.device.empty() || options.device == device.name.data());
}

bool is_of_type(QueueKind kind, const std::string& type) {
  if (type == "xrc") return kind == QueueKind::xrc_send || kind == QueueKind::xrc_recv;
  if (type.empty()) return kind != QueueKind::unused && kind != QueueKind::xrc_srq;
  return kind == (type == "ud" ? QueueKind::ud : type == "rc" ? QueueKind::rc : QueueKind::uc);
}

bool selects(const ControlOptions& options, const soft::QueueRecord& record) {
  const soft::Process& owner = soft::fabric().processes[record.owner];
  return is_of_type(record.kind, options.queue_pair_type) && admits(options.pid, owner.pid) &&
         admits(options.rank, owner.rank) && admits(options.queue_pair, record.number) &&
         admits(options.port, soft::fabric().ports[record.port].number);
}

/// False if the action means nothing on the port's link.
bool act_on_port(const std::string& action, soft::Port& port) {
  if (action.starts_with("port-")) {
    set_port_active(port, action == "port-up");
  } else if (action == "change-gid") {
    change_gid(port);
  } else if (port.ethernet) {
    return false;
  } else {
    action == "change-lid" ? change_lid(port) : change_pkey(port);
  }
  return true;
}

/// Each of these returns how many things it acted on.
std::size_t for_ports(const ControlOptions& options) {
  std::size_t count = 0;
  for (soft::Port& port : soft::fabric().ports) {
    if (!selects(options, soft::fabric().devices[port.device])) continue;
    if (admits(options.port, port.number) && act_on_port(options.action, port)) ++count;
  }
  return count;
}

void fail_completion_queues(soft::QueueRecord& record, std::uint32_t number) {
  soft::Process& owner = soft::fabric().processes[record.owner];
  const soft::ProcessLock lock(owner);
  for (const auto ring : {record.send_completions, record.receive_completions}) {
    if (ring && record.number == number) break_completion_ring(owner, record.device, ring);
  }
}

void fail_with_event(soft::QueueRecord& record, std::uint32_t number) {
  fail_queue_pair(record, number, IBV_EVENT_QP_FATAL);
}

std::size_t for_queue_pairs(const ControlOptions& options,
                            void (*act)(soft::QueueRecord&, std::uint32_t)) {
  std::size_t count = 0;
  for (const soft::Device& device : soft::fabric().devices) {
    if (!selects(options, device)) continue;
    for (soft::QueueRecord& record : device.records()) {
      const std::uint32_t number = record.number;
      if (number == 0 || !selects(options, record)) continue;
      act(record, number);
      ++count;
    }
  }
  return count;
}

std::size_t remove_devices(const ControlOptions& options) {
  std::size_t count = 0;
  for (std::uint32_t index = 0; index < soft::fabric().devices.count; ++index) {
    soft::Device& device = soft::fabric().devices[index];
    if (!selects(options, device)) continue;
    ++count;
    device.removed = true;
    for (std::uint32_t port = 0; port < device.port_count; ++port) {
      soft::fabric().ports[device.first_port + port].active = false;
    }
    soft::tell_everyone({IBV_EVENT_DEVICE_FATAL, index, 0});
    for (soft::QueueRecord& record : device.records()) {
      const std::uint32_t number = record.number;
      if (number != 0 && is_of_type(record.kind, "")) fail_queue_pair(record, number);
    }
  }
  return count;
}

std::size_t carry_out(const ControlOptions& options) {
  if (options.action == "qp-error") return for_queue_pairs(options, fail_with_event);
  if (options.action == "cq-error") return for_queue_pairs(options, fail_completion_queues);
  if (options.action == "remove-device") return remove_devices(options);
  if (options.action == "restart-manager") return soft::restart_subnet_manager() ? 1 : 0;
  return for_ports(options);
}

/// A selector that was ignored would strike more than the user meant to.
const char* misplaced_selector(const ControlOptions& options) {
  const std::string& action = options.action;
  if (action.ends_with("-error")) return nullptr;
  if (options.pid || options.rank || options.queue_pair || !options.queue_pair_type.empty()) {
    return "--pid, --rank, --qp and --qp-type select for qp-error and cq-error only";
  }
  if (action.starts_with("port-") || action.starts_with("change-")) return nullptr;
  if (options.port) return "--port selects for port, change and error actions only";
  if (action == "remove-device" || (!options.node && options.device.empty())) return nullptr;
  return "--node and --device select for an action; faults, counters and restart-manager cover the "
         "whole fabric";
}

int run_control(const ControlOptions& options) {
  if (options.action.empty() && !options.faults.any()) {
    return report_failure("name an action or a fault; see `weft soft-control --help`", exit_usage);
  }
  if (const char* problem = misplaced_selector(options)) return report_failure(problem, exit_usage);
  if (const char* problem = soft::attach_fabric()) return report_failure(problem, exit_failure);
  const Result<void> applied = options.faults.apply(soft::fabric());
  if (!applied) return report_failure(applied.error().message, exit_usage);
  {
    const soft::FabricLock lock;
    soft::reap_dead_processes();
  }
  if (options.action == "counters") {
    fmt::print("{}", counters_text());
  } else if (!options.action.empty() && carry_out(options) == 0) {
    return report_failure(fmt::format("{}: nothing matches", options.action), exit_failure);
  }
  return 0;
}

}  // namespace
}  // namespace soft_fabric

Command soft_control_command() {
  auto to = std::make_shared<soft_fabric::ControlOptions>();
  std::vector<Option> options = {
      {"action",
       "What to do to all that the options select",
       &to->action,
       "ACTION",
       {"port-down", "port-up", "change-lid", "change-gid", "change-pkey", "restart-manager",
        "qp-error", "cq-error", "remove-device", "counters"}},
      {"--node", "Only this node", &to->node, "N"},
      {"--device", "Only HCAs of this name", &to->device, "NAME"},
      {"--port", "Only ports of this number", &to->port, "N"},
      {"--pid", "Only this process's QPs", &to->pid, "PID"},
      {"--rank", "Only this MPI rank's QPs", &to->rank, "N"},
      {"--qp", "Only QPs of this number", &to->queue_pair, "N"},
      {"--qp-type",
       "Only QPs of this type",
       &to->queue_pair_type,
       "TYPE",
       {"ud", "rc", "uc", "xrc"}}};
  to->faults.declare(options);
  return {.name = "soft-control",
          .summary = "Inject faults into the software fabric that this runs on",
          .options = std::move(options),
          .footer = "Example, inside `weft soft`: weft soft-control port-down --node 1",
          .run = [to] { return soft_fabric::run_control(*to); }};
}

}  // namespace weft::tool
