#include "tools/weft/doctor/comparison.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/weft/display.hpp"

namespace weft::tool::doctor {
namespace {

using Nodes = std::vector<NodeReport>;
using NodeNames = std::vector<std::string>;

constexpr const char* fabric_remedy =
    "Check the cable, switch port and partition, that all nodes use one subnet and, on RoCE, "
    "routes and the switches' MTU. `weft ping` tests one pair.";

Findings merged_findings(const Nodes& nodes) {
  Findings merged;
  for (const NodeReport& node : nodes) {
    for (const Finding& finding : node.findings) {
      auto same = std::find_if(merged.begin(), merged.end(), [&](const Finding& other) {
        return other.check == finding.check && other.text == finding.text;
      });
      if (same == merged.end()) {
        const auto last = std::find_if(merged.rbegin(), merged.rend(), [&](const Finding& other) {
          return other.check == finding.check;
        });
        same = merged.insert(last == merged.rend() ? merged.end() : last.base(), finding);
      }
      if (same->nodes.empty() || same->nodes.back() != node.name) same->nodes.push_back(node.name);
    }
  }
  return merged;
}

void add_differences(const Nodes& nodes, Findings& findings) {
  std::map<std::string, std::map<std::string, NodeNames>> holders;
  for (const NodeReport& node : nodes) {
    for (const auto& [fact, value] : node.facts) holders[fact][value].push_back(node.name);
  }
  for (const auto& [fact, values] : holders) {
    const auto usual = std::max_element(values.begin(), values.end(), [](auto& a, auto& b) {
      return a.second.size() < b.second.size();
    });
    for (const auto& [value, names] : values) {
      if (value == usual->first) continue;
      findings.push_back({"alike", Severity::warning,
                          fmt::format("the {} is {} on {}, but {} on {}", fact, value,
                                      list_text(names), usual->first, list_text(usual->second, 3)),
                          "Make the nodes alike, or keep them in separate jobs.", names});
    }
  }
}

/// For each node, those with which contact failed in either direction.
std::vector<std::set<std::size_t>> broken_links(const Nodes& nodes) {
  std::vector<std::set<std::size_t>> broken(nodes.size());
  for (std::size_t from = 0; from < nodes.size(); ++from) {
    for (const std::size_t to : nodes[from].unreached) {
      broken.at(from).insert(to);
      broken.at(to).insert(from);
    }
  }
  return broken;
}

// A node is the odd one out if it has no endpoint, or if it is cut off from most others while
// some node does better. Failures between the rest are listed pair by pair.
void add_reachability(const Nodes& nodes, Findings& findings) {
  const auto broken = broken_links(nodes);
  std::size_t fewest = nodes.size();
  for (const auto& others : broken) fewest = std::min(fewest, others.size());
  const auto is_odd = [&](std::size_t node) {
    const std::size_t count = broken[node].size();
    return !nodes[node].has_endpoint || (count > fewest && 2 * count > nodes.size() - 1);
  };
  const std::size_t before = findings.size();
  NodeNames pairs;
  NodeNames paired;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    const std::string& name = nodes[node].name;
    if (is_odd(node)) {
      findings.push_back(
          {"reachability",
           Severity::failure,
           fmt::format("{} is the odd one out: it has no contact with {} of {}", name,
                       broken[node].size(), count_text(nodes.size() - 1, "other node")),
           fabric_remedy,
           {name}});
      continue;
    }
    for (const std::size_t other : broken[node]) {
      if (is_odd(other)) continue;
      if (paired.empty() || paired.back() != name) paired.push_back(name);
      if (other > node) pairs.push_back(fmt::format("{} and {}", name, nodes[other].name));
    }
  }
  if (!pairs.empty()) {
    findings.push_back({"reachability", Severity::failure, "no contact between " + list_text(pairs),
                        fabric_remedy, paired});
  }
  if (findings.size() > before) return;
  findings.push_back(
      {"reachability", Severity::ok, fmt::format("all {} nodes reach each other", nodes.size())});
}

}  // namespace

Findings compare_nodes(const Nodes& nodes) {
  Findings findings = merged_findings(nodes);
  add_differences(nodes, findings);
  if (nodes.size() > 1) {
    add_reachability(nodes, findings);
  } else {
    findings.push_back({"reachability", Severity::note, "not tested: all ranks are on one node"});
  }
  return findings;
}

}  // namespace weft::tool::doctor
