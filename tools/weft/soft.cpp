// `weft soft`: makes a software fabric and runs a command on it.
#include "tools/weft/soft.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

namespace weft::tool {
namespace soft_fabric {
namespace {

constexpr std::uint64_t largest_inline_limit = 1024;

struct SoftOptions {
  std::uint64_t nodes = 1;
  std::string link;
  std::string like;
  std::string ipoib;
  std::uint64_t seed = 1;
  std::string counters;
  std::optional<std::uint64_t> memlock;
  std::string mtu;
  std::optional<std::uint64_t> inline_limit;
  std::vector<std::string> adapters;
  std::string topology;
  bool as_hosts = false;
  bool no_xrc = false;
  bool gid_holes = false;
  bool no_default_pkey = false;
  bool first_port_down = false;
  bool no_ip = false;
  bool routed = false;
  bool timed = false;
  bool needs_fork_init = false;
  bool no_process_vm = false;
  bool explain = false;
  FaultOptions faults;
  std::vector<std::string> command;
};

soft::Family chosen_family(const SoftOptions& options) {
  soft::Family family;
  for (const soft::Family& known : soft::families) {
    if (options.like == known.name.data()) family = known;
  }
  family.inline_limit = options.inline_limit.value_or(family.inline_limit);
  family.xrc &= !options.no_xrc;
  return family;
}

/// OpenSM's default, unless the ports are all below it: then their administrator has lowered it.
std::uint32_t broadcast_group_mtu(const SoftOptions& options) {
  const std::uint32_t usual = soft::Configuration{}.broadcast_group_mtu;
  return options.mtu.empty() ? usual : std::min<std::uint32_t>(usual, std::stoul(options.mtu));
}

Result<soft::Configuration> fabric_configuration(const SoftOptions& options) {
  if (options.command.empty()) return invalid("name a command to run; see `weft soft --help`");
  if (options.command[0].starts_with('-')) {
    return invalid(fmt::format("{} is not an option; see `weft soft --help`", options.command[0]));
  }
  if (options.nodes < 1 || options.nodes > soft::max_nodes) {
    return invalid(fmt::format("--nodes must be from 1 to {}", soft::max_nodes));
  }
  if (options.inline_limit > largest_inline_limit) {
    return invalid(fmt::format("--inline must be from 0 to {}", largest_inline_limit));
  }
  const char* explain = std::getenv("WEFT_SOFT_EXPLAIN");
  return soft::Configuration{
      .nodes = static_cast<std::uint32_t>(options.nodes),
      .family = chosen_family(options),
      .broadcast_group_mtu = broadcast_group_mtu(options),
      .seed = options.seed,
      .memlock = options.memlock.value_or(soft::unlimited),
      .routed = options.routed,
      .timed = options.timed,
      .process_vm = !options.no_process_vm,
      .needs_fork_init = options.needs_fork_init,
      .explain = options.explain || (explain != nullptr && std::string_view(explain) == "1")};
}

Result<std::vector<Adapter>> node_adapters(const SoftOptions& options) {
  soft::PortSettings defaults{
      .ethernet = options.link.empty() ? !soft::family().infiniband : options.link == "roce",
      .has_ip_address = !options.no_ip,
      .ipoib = options.no_ip ? soft::Ipoib::no_address : soft::Ipoib::ipv4,
      .gid_holes = options.gid_holes,
      .default_pkey = !options.no_default_pkey};
  if (!options.ipoib.empty()) {
    const Result<void> set = set_ipoib(defaults, options.ipoib);
    if (!set) return invalid(fmt::format("--ipoib {}: {}", options.ipoib, set.error().message));
  }
  // Ethernet's usual 1,500 bytes leave room for 1,024.
  if (defaults.ethernet) defaults.mtu = 1024;
  if (!options.mtu.empty()) defaults.mtu = std::stoul(options.mtu);
  std::vector<std::string> descriptions = options.adapters;
  if (descriptions.empty()) descriptions = {options.first_port_down ? "soft0:ports=2" : "soft0"};
  std::vector<Adapter> adapters;
  for (const std::string& description : descriptions) {
    Result<Adapter> adapter = parse_adapter(description, defaults, options.nodes);
    if (!adapter) return invalid(fmt::format("--hca {}: {}", description, adapter.error().message));
    if (!adapter->ports[0].ethernet && !soft::family().infiniband) {
      return invalid(fmt::format("--like {}: that family has only RoCE", options.like));
    }
    adapters.push_back(std::move(*adapter));
  }
  if (options.first_port_down) adapters[0].ports[0].starts_down = true;
  return adapters;
}

Result<void> add_adapters(const std::vector<Adapter>& adapters, std::uint32_t node) {
  std::vector<std::string> names;
  std::size_t ports = 0;
  for (const Adapter& adapter : adapters) {
    const std::vector<std::uint64_t>& only = adapter.nodes;
    if (!only.empty() && std::count(only.begin(), only.end(), node) == 0) continue;
    if (std::count(names.begin(), names.end(), adapter.name) != 0) {
      return invalid(fmt::format("node {} would have two HCAs named {}", node, adapter.name));
    }
    names.push_back(adapter.name);
    ports += adapter.ports.size();
    if (ports > soft::max_node_ports ||
        !soft::add_device(node, adapter.name.c_str(), adapter.ports)) {
      return invalid(fmt::format("a node has at most {} ports, and the fabric {}",
                                 soft::max_node_ports, soft::max_ports));
    }
  }
  return {};
}

bool write_text(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

Result<void> export_topology(const std::string& machine, const std::vector<Adapter>& adapters) {
  const auto placed = [](const Adapter& adapter) { return adapter.numa_node.has_value(); };
  if (machine.empty() && std::none_of(adapters.begin(), adapters.end(), placed)) return {};
  const Result<std::string> xml = place_adapters(machine, adapters);
  if (!xml) return tl::unexpected(xml.error());
  const Result<std::string> file = nameless_file("topology", *xml);
  if (!file) return tl::unexpected(file.error());
  setenv("HWLOC_XMLFILE", file->c_str(), 1);
  // Otherwise hwloc would neither set nor report bindings.
  setenv("HWLOC_THISSYSTEM", "1", 1);
  return {};
}

Result<void> furnish_fabric(const SoftOptions& options) {
  const Result<std::vector<Adapter>> adapters = node_adapters(options);
  if (!adapters) return tl::unexpected(adapters.error());
  for (std::uint32_t node = 0; node < options.nodes; ++node) {
    if (Result<void> added = add_adapters(*adapters, node); !added) return added;
  }
  if (Result<void> applied = options.faults.apply(soft::fabric()); !applied) return applied;
  if (Result<void> exported = options.as_hosts ? export_hosts(options.nodes) : Result<void>();
      !exported) {
    return exported;
  }
  return export_topology(options.topology, *adapters);
}

int run_and_count(const SoftOptions& options, int fabric_descriptor) {
  if (options.counters.empty()) return run_on_fabric(options.command, fabric_descriptor);
  const auto cannot_write = [&] {
    return report_failure(
        fmt::format("cannot write {}: {}", options.counters, std::strerror(errno)), exit_failure);
  };
  // Tried now, so that a long job does not run for nothing, but emptied only afterwards.
  const int probe = open(options.counters.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (probe < 0) return cannot_write();
  const int status = run_on_fabric(options.command, fabric_descriptor);
  const int file = open(options.counters.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  const bool written = file >= 0 && write_text(file, counters_text()) && close(file) == 0;
  return written ? status : std::max(status, cannot_write());
}

int run_soft(SoftOptions& options) {
  if (!options.command.empty() && options.command[0] == "--") {
    options.command.erase(options.command.begin());
  }
  const Result<soft::Configuration> configuration = fabric_configuration(options);
  if (!configuration) return report_failure(configuration.error().message, exit_usage);
  if (options.as_hosts) enter_private_network();
  const int descriptor = soft::create_fabric(*configuration);
  if (descriptor < 0) {
    return report_failure(fmt::format("cannot make the fabric: {}. It is a sparse file of 32 GiB, "
                                      "for which `ulimit -v` and `ulimit -f` must leave room",
                                      std::strerror(errno)),
                          exit_failure);
  }
  const Result<void> furnished = furnish_fabric(options);
  if (!furnished) return report_failure(furnished.error().message, exit_usage);
  return run_and_count(options, descriptor);
}

std::vector<Option> soft_options(SoftOptions& to) {
  std::vector<Option> options = {
      {"--nodes", "How many nodes; MPI ranks are spread over them in blocks", &to.nodes, "N"},
      {"--as-hosts", "MPI launchers see each node as a host, named node0 and so on", &to.as_hosts},
      {"--link", "The link layer; ib by default", &to.link, "LINK", {"ib", "roce"}},
      {"--like",
       "The HCAs have this family's limits and habits",
       &to.like,
       "FAMILY",
       {"connectx", "bnxt", "e810"}},
      {"--seed", "Seeds the random faults", &to.seed, "S"},
      {"--counters", "Write the fabric's counters here as JSON at the end", &to.counters, "FILE"},
      {"--explain", "Say why a call is refused or a packet dropped", &to.explain},
      {"--memlock",
       "What a process may register; no limit by default",
       &to.memlock,
       "SIZE",
       {},
       true},
      {"--mtu",
       "4096 on ib and 1024 on roce by default",
       &to.mtu,
       "BYTES",
       {"256", "512", "1024", "2048", "4096"}},
      {"--inline", "The most inline data a QP may ask for", &to.inline_limit, "BYTES"},
      {"--hca",
       "An HCA of each node; keys: ports, down, rate, mtu, link, ipoib, subnet, numa, nodes",
       &to.adapters, "NAME[:KEY=VALUE,...]"},
      {"--topology", "Each node's machine: an hwloc XML file or synthetic description",
       &to.topology, "MACHINE"},
      {"--no-xrc", "The HCAs lack XRC", &to.no_xrc},
      {"--gid-holes", "RoCE GID tables have holes that differ between nodes", &to.gid_holes},
      {"--no-default-pkey", "The one full-member pkey is 0x8001, at an index that differs",
       &to.no_default_pkey},
      {"--first-port-down", "The first port is down; the default HCA gets a second",
       &to.first_port_down},
      {"--no-ip", "The ports have no IP address", &to.no_ip},
      {"--ipoib", "The IPoIB interfaces: ipv4 (default), link-local, no-address, down or absent",
       &to.ipoib, "STATE"},
      {"--timed", "Impose the ports' rates, a wire latency and the cost of registering", &to.timed},
      {"--routed", "RoCE nodes are a router apart", &to.routed},
      {"--needs-fork-init", "As on old kernels, fork breaks regions unless ibv_fork_init ran",
       &to.needs_fork_init},
      {"--no-process-vm", "Move data as where process_vm_writev is denied", &to.no_process_vm}};
  to.faults.declare(options);
  return options;
}

}  // namespace

Result<std::string> nameless_file(std::string_view content_name, std::string_view text) {
  const int file = memfd_create(fmt::format("weft-soft-{}", content_name).c_str(), MFD_CLOEXEC);
  if (write_text(file, text)) return descriptor_path(file);
  return invalid(fmt::format("cannot store the {}: {}", content_name, std::strerror(errno)));
}

int report_failure(std::string_view message, int status) {
  fmt::print(stderr, "weft soft: {}\n", message);
  return status;
}

}  // namespace soft_fabric

Command soft_command() {
  auto options = std::make_shared<soft_fabric::SoftOptions>();
  return {.name = "soft",
          .summary = "Run a verbs program on a private software fabric",
          .options = soft_fabric::soft_options(*options),
          .trailing = &options->command,
          .footer =
              "The command follows the options: weft soft --nodes 4 weft run mpirun -np 8 ./app\n"
              "A program that is no MPI rank is on node $WEFT_SOFT_NODE, by default 0.",
          .run = [options] { return soft_fabric::run_soft(*options); }};
}

}  // namespace weft::tool
