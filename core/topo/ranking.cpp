#include "core/topo/ranking.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/topo/rail_plan.hpp"

namespace weft::topo {
namespace {

using Ports = std::vector<PortDescription>;

PortIndices all_of(const Ports& ports) {
  PortIndices indices(ports.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::string list_of(const Ports& ports, const PortIndices& indices,
                    std::string PortDescription::*member, std::string_view separator) {
  std::vector<std::string> texts;
  for (const std::size_t index : indices) texts.push_back(ports[index].*member);
  return text::join(texts, separator);
}

/// Keeps the ports with the least `cost` and tells the rest why not. True if there were any.
template <typename Cost>
bool keep_best(Ports& ports, PortIndices& kept, std::string_view verdict, Cost cost) {
  auto least = cost(ports[kept.front()]);
  for (const std::size_t index : kept) least = std::min(least, cost(ports[index]));
  return 0 != std::erase_if(kept, [&](std::size_t index) {
           const bool worse = least < cost(ports[index]);
           if (worse) ports[index].verdict = verdict;
           return worse;
         });
}

bool has_name(const PortDescription& port, std::string_view name) {
  return text::equal_ignoring_case(name, port.name) || text::equal_ignoring_case(name, port.device);
}

bool is_named(const PortDescription& port, const std::vector<std::string_view>& names) {
  return names.empty() ||
         std::ranges::any_of(names, [&](auto name) { return has_name(port, name); });
}

/// Two ports of one card share its PCIe slot, and fail with it.
bool share_a_card(const PortDescription& a, const PortDescription& b) {
  if (!a.pci || !b.pci) return a.device == b.device;
  return std::tie(a.pci->domain, a.pci->bus, a.pci->device) ==
         std::tie(b.pci->domain, b.pci->bus, b.pci->device);
}

Result<PortIndices> named_ports(Ports& ports, std::string_view wanted) {
  const auto names = text::split(wanted, ", \t");
  PortIndices named = all_of(ports);
  for (const std::string_view name : names) {
    if (std::none_of(ports.begin(), ports.end(),
                     [&](auto& port) { return has_name(port, name); })) {
      return fail(Status::invalid_argument,
                  "FI_WEFT_DEVICE names {}, which this host does not have; its ports are {}",
                  text::quote(name), list_of(ports, named, &PortDescription::name, ", "));
    }
  }
  keep_best(ports, named, "not named by FI_WEFT_DEVICE",
            [&](const PortDescription& port) { return !is_named(port, names); });
  return named;
}

// Every rank of a job must land on the same subnet without asking the others, so this looks at
// neither the binding, nor device names, nor how many of a subnet's ports are up.
void keep_one_subnet(Ports& ports, PortIndices& kept) {
  constexpr std::uint64_t link_local = 0xfe80ULL << 48;
  const auto preference = [&](std::size_t index) {
    const PortDescription& port = ports[index];
    return std::tuple(port.is_ethernet, port.is_ethernet && port.subnet == link_local,
                      -port.gigabits_per_second, port.subnet);
  };
  const PortDescription& best = ports[*std::min_element(
      kept.begin(), kept.end(), [&](auto a, auto b) { return preference(a) < preference(b); })];
  keep_best(ports, kept, "on another subnet", [&](const PortDescription& port) {
    return port.is_ethernet != best.is_ethernet || port.subnet != best.subnet;
  });
}

bool overlap(const std::vector<unsigned>& a, const std::vector<unsigned>& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

bool is_everywhere(const CpuSet& cpus, const Machine& machine) {
  return std::includes(cpus.begin(), cpus.end(), machine.cpus.begin(), machine.cpus.end());
}

bool is_bound(const Machine& machine, const Placement& placement) {
  return !placement.cpus.empty() && !is_everywhere(placement.cpus, machine);
}

std::uint64_t numa_distance(const Machine& machine, const std::vector<unsigned>& from_nodes,
                            const PortDescription& port) {
  std::uint64_t least = std::numeric_limits<std::uint64_t>::max();
  if (port.nearness == Nearness::numa_node) return 0;
  for (const unsigned from : from_nodes) {
    for (const unsigned to : port.numa_nodes) {
      const auto found = machine.distances.find({from, to});
      if (found != machine.distances.end()) least = std::min(least, found->second);
    }
  }
  return least;
}

// Launchers deal ranks out in blocks, or in turn over packages or NUMA nodes. Dealt in turn over
// two packages, one package has only even ranks, and `rank % 2` would leave a port idle. So the
// count slips by one whenever such a stride has come full circle.
std::size_t turn_of(std::size_t port_count, const Machine& machine, const Placement& placement) {
  const bool bound = is_bound(machine, placement);
  if (!placement.local_rank) {
    const auto cores = domains_with(machine.cores, placement.cpus);
    return bound && !cores.empty() ? cores.front() / cores.size() % port_count : 0;
  }
  std::set<std::uint64_t> periods;
  const auto slipped = [&](std::uint64_t rank) {
    std::uint64_t turn = rank;
    for (const std::uint64_t period : periods) turn += rank / period;
    return turn;
  };
  for (const std::size_t stride : {machine.packages.size(), machine.numa_nodes.size()}) {
    if (bound && stride > 1 && std::gcd(slipped(stride), port_count) > 1) {
      periods.insert(std::lcm(stride, port_count));
    }
  }
  return slipped(*placement.local_rank) % port_count;
}

std::string_view describe_nearness(Nearness nearness) {
  constexpr std::array phrases = {"on this process's NUMA node", "in this process's package",
                                  "on another package, as no usable port is nearer",
                                  "its place is unknown"};
  return phrases[static_cast<std::size_t>(nearness)];
}

}  // namespace

Result<PortIndices> candidate_ports(Ports& ports, std::string_view wanted) {
  if (ports.empty()) {
    return fail(Status::not_found,
                "this host has no RDMA device; load the HCA's driver, or try `weft soft`");
  }
  auto kept = named_ports(ports, wanted);
  if (!kept) return kept;
  const std::string problems = list_of(ports, *kept, &PortDescription::problem, ". ");
  std::erase_if(*kept, [&](std::size_t index) {
    if (!ports[index].problem.empty()) ports[index].verdict = "unusable";
    return !ports[index].problem.empty();
  });
  if (kept->empty()) {
    return fail(Status::unreachable, "no {} is usable: {}",
                wanted.empty() ? "RDMA port" : "port named by FI_WEFT_DEVICE", problems);
  }
  keep_one_subnet(ports, *kept);
  return kept;
}

void locate_ports(Ports& ports, const Machine& machine, const Placement& placement) {
  const CpuSet& cpus = placement.cpus.empty() ? machine.cpus : placement.cpus;
  const auto numa_nodes = domains_with(machine.numa_nodes, cpus);
  const auto packages = domains_with(machine.packages, cpus);
  for (PortDescription& port : ports) {
    const auto found = machine.devices.find(port.device);
    if (found == machine.devices.end()) continue;
    const DevicePlace& place = found->second;
    if (!port.pci) port.pci = place.pci;
    // Firmware that does not say where a device is puts it near everything.
    if (place.cpus.empty() || (is_everywhere(place.cpus, machine) && machine.packages.size() > 1))
      continue;
    port.numa_nodes = domains_with(machine.numa_nodes, place.cpus);
    port.packages = domains_with(machine.packages, place.cpus);
    port.nearness = overlap(port.numa_nodes, numa_nodes) ? Nearness::numa_node
                    : overlap(port.packages, packages)   ? Nearness::package
                                                         : Nearness::remote;
  }
}

std::size_t nearest_port(Ports& ports, const PortIndices& candidates, const Machine& machine,
                         const Placement& placement) {
  PortIndices kept = candidates;
  const bool bound = is_bound(machine, placement);
  std::vector<std::string> reasons;
  if (bound) {
    keep_best(ports, kept, "farther away", [](auto& port) { return port.nearness; });
    reasons.emplace_back(describe_nearness(ports[kept.front()].nearness));
    const auto nodes = domains_with(machine.numa_nodes, placement.cpus);
    if (keep_best(ports, kept, "at a greater NUMA distance",
                  [&](auto& port) { return numa_distance(machine, nodes, port); })) {
      reasons.emplace_back("at the least NUMA distance");
    }
  } else if (kept.size() > 1) {
    reasons.emplace_back("the process is not bound");
  }
  if (keep_best(ports, kept, "a slower link",
                [](auto& port) { return -port.gigabits_per_second; })) {
    reasons.emplace_back("the faster link");
  }
  if (candidates.size() == 1) reasons.insert(reasons.begin(), "the only candidate");
  if (kept.size() > 1) {
    reasons.push_back("local ranks take turns over " +
                      list_of(ports, kept, &PortDescription::name, ", "));
  }
  for (const std::size_t index : kept) ports[index].verdict = "as good; other local ranks take it";
  const std::size_t chosen = kept[turn_of(kept.size(), machine, placement)];
  ports[chosen].verdict = text::join(reasons, "; ");
  return chosen;
}

std::vector<RankedPort> rank_rails(const Ports& ports, std::size_t first, std::string_view wanted,
                                   const Machine& machine, const Placement& placement) {
  const PortDescription& home = ports[first];
  const auto names = text::split(wanted, ", \t");
  PortIndices left = all_of(ports);
  std::erase_if(left, [&](std::size_t index) {
    const PortDescription& port = ports[index];
    return index == first || !port.problem.empty() || port.is_ethernet != home.is_ethernet ||
           !is_named(port, names);
  });
  const auto nodes = domains_with(machine.numa_nodes, placement.cpus);
  const auto place_of = [&](const PortDescription& port) {
    return std::tuple(port.nearness, numa_distance(machine, nodes, port));
  };
  const auto cost_of = [&](const PortDescription& port) {
    const bool is_slow = 4 * port.gigabits_per_second < home.gigabits_per_second;
    const bool is_farther = is_bound(machine, placement) && place_of(port) > place_of(home);
    return std::tuple(is_slow, place_of(is_farther ? port : home));
  };

  std::vector<RankedPort> ranked = {{first, 0}};
  while (!left.empty() && ranked.size() < max_ports) {
    const auto next = std::ranges::min_element(left, {}, [&](std::size_t index) {
      const auto same_card = std::ranges::count_if(
          ranked, [&](RankedPort other) { return share_a_card(ports[other.index], ports[index]); });
      // Counting on from the first spreads a node's ranks over its ports.
      return std::tuple(cost_of(ports[index]), same_card, -ports[index].gigabits_per_second,
                        (index + ports.size() - first) % ports.size());
    });
    const RankedPort last = ranked.back();
    ranked.push_back(
        {*next, last.distance + (cost_of(ports[*next]) > cost_of(ports[last.index]) ? 1 : 0)});
    left.erase(next);
  }
  return ranked;
}

}  // namespace weft::topo
