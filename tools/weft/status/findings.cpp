#include "tools/weft/status/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/weft/display.hpp"
#include "tools/weft/status/wait_graph.hpp"

namespace weft::tool::status {
namespace {

using Findings = std::vector<Finding>;

/// Of one kind.
constexpr std::size_t most_findings = 3;

std::string with_verb(const Ranks& ranks, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", ranks_text(ranks), ranks.size() == 1 ? one : several);
}

std::string waiters_text(const WaitGraph& graph, const Ranks& awaited) {
  Ranks waiters;
  for (const Rank rank : awaited) waiters.merge(graph.behind(rank));
  return waiters.empty() ? "" : fmt::format(" Meanwhile {}.", with_verb(waiters, "waits", "wait"));
}

Findings dead_ports(const Snapshot& snapshot) {
  std::map<std::pair<std::string, std::set<std::string>>, Ranks> cut_off;
  for (const auto& [rank, process] : snapshot.processes) {
    if (process.ports.empty() && !process.ports_down.empty())
      cut_off[{process.node, process.ports_down}].insert(rank);
  }
  Findings findings;
  for (const auto& [place, ranks] : cut_off) {
    findings.push_back(
        {"port_down", ranks,
         fmt::format("Node {}, with {}, is cut off: port {} is down. Check its cable and switch.",
                     place.first, ranks_text(ranks),
                     list_text({place.second.begin(), place.second.end()}))});
  }
  return findings;
}

std::string silence_text(const Silence& silence, const Ranks& ranks) {
  if (silence.cause == "node") {
    return fmt::format(
        "{} with {} does not answer: its link or the node is down, or all its ranks are stopped or "
        "dead.",
        silence.node.empty() ? "The node" : "Node " + silence.node, ranks_text(ranks));
  }
  const std::string where = silence.node.empty() ? "" : "On " + silence.node + ", ";
  if (silence.cause == "stopped")
    return where + with_verb(ranks, "is", "are") + " stopped, by a signal or a debugger.";
  if (silence.cause == "ended")
    return where + with_verb(ranks, "has", "have") + " ended, or left MPI.";
  return where + with_verb(ranks, "does", "do") + " not answer.";
}

Findings silences(const Snapshot& snapshot, const WaitGraph& graph) {
  std::map<Silence, Ranks> alike;
  for (const auto& [rank, silence] : snapshot.silent) alike[silence].insert(rank);
  // Many nodes are one finding.
  if (alike.size() > most_findings) {
    alike.clear();
    for (const auto& [rank, silence] : snapshot.silent)
      alike[{silence.cause == "node" ? "mute" : silence.cause, ""}].insert(rank);
  }
  Findings findings;
  for (const auto& [silence, ranks] : alike) {
    findings.push_back({silence.cause == "node" ? "silent_node" : "silent_rank", ranks,
                        silence_text(silence, ranks) + waiters_text(graph, ranks)});
  }
  return findings;
}

/// "tag" or "communicator" if that is all that keeps them apart.
const char* only_difference(const Message& receive, const Message& message) {
  if (receive.communicator.empty() || !receive.collective.empty() || !message.collective.empty() ||
      (receive.peer != any_rank && receive.peer != message.peer)) {
    return nullptr;
  }
  const bool same_tag = !receive.tag || receive.tag == message.tag;
  if (same_tag == (receive.context == message.context)) return nullptr;
  return same_tag ? "communicator" : "tag";
}

Findings mismatches(const Snapshot& snapshot) {
  Findings findings;
  for (const auto& [rank, process] : snapshot.processes) {
    if (!process.is_waiting()) continue;
    for (const Message& receive : process.receives) {
      const auto message = std::ranges::find_if(
          process.unexpected, [&](const Message& each) { return only_difference(receive, each); });
      if (message == process.unexpected.end()) continue;
      findings.push_back({"mismatch", message->peer >= 0 ? Ranks{rank, message->peer} : Ranks{rank},
                          fmt::format("Rank {} waits for a message from {} {}, but has one from {} "
                                      "{}. Only the {} differs.",
                                      rank, peer_text(receive.peer), envelope_text(receive),
                                      peer_text(message->peer), envelope_text(*message),
                                      only_difference(receive, *message))});
      break;
    }
  }
  return findings;
}

Findings deadlocks(const WaitGraph& graph) {
  const std::vector<Rank> cycle = graph.deadlock();
  if (cycle.empty()) return {};
  const Ranks ranks(cycle.begin(), cycle.end());
  if (!graph.waits().contains(cycle.back())) {
    return {{"deadlock", ranks,
             fmt::format("Deadlock: rank {} waits for rank {}, which is already in MPI_Finalize.",
                         cycle[0], cycle[1])}};
  }
  std::vector<std::string> steps;
  for (std::size_t i = 0; i < cycle.size(); ++i) {
    const WaitGraph::Wait& wait = graph.waits().at(cycle[i]);
    steps.push_back(fmt::format(
        "rank {} waits{} for {}", cycle[i], wait.collective.empty() ? "" : " in " + wait.collective,
        peer_text(*wait.on.rbegin() == any_rank ? any_rank : cycle[(i + 1) % cycle.size()])));
  }
  return {{"deadlock", ranks, fmt::format("Deadlock: {}.", list_text(steps, 6))}};
}

Findings missing_from_collectives(const Snapshot& snapshot, const WaitGraph& graph) {
  std::map<std::string, std::pair<Ranks, Ranks>> waiting_and_missing;
  for (const auto& [rank, wait] : graph.waits()) {
    if (wait.collective.empty()) continue;
    auto& [waiting, missing] = waiting_and_missing[wait.collective];
    waiting.insert(rank);
    for (const Rank awaited : wait.on) {
      const auto theirs = graph.waits().find(awaited);
      const bool is_there =
          theirs != graph.waits().end() && theirs->second.collective == wait.collective;
      if (!is_there && snapshot.processes.contains(awaited)) missing.insert(awaited);
    }
  }
  Findings findings;
  for (const auto& [collective, ranks] : waiting_and_missing) {
    if (ranks.second.empty()) continue;
    findings.push_back(
        {"collective", ranks.second,
         fmt::format("{} not reached {}, where {}.", with_verb(ranks.second, "has", "have"),
                     collective, with_verb(ranks.first, "waits", "wait"))});
  }
  return findings;
}

/// The rank that waits for nobody while at least half of the others wait for it.
Findings bottlenecks(const Snapshot& snapshot, const WaitGraph& graph, const Findings& earlier) {
  for (const auto& [rank, process] : snapshot.processes) {
    const Rank candidate = rank;
    if (graph.waits().contains(rank) || std::ranges::any_of(earlier, [&](const Finding& each) {
          return each.ranks.contains(candidate);
        }))
      continue;
    const Ranks waiters = graph.behind(rank);
    if (waiters.empty() || 2 * waiters.size() + 1 < snapshot.processes.size()) continue;
    return {{"bottleneck",
             {rank},
             fmt::format("{} for rank {} on {}, which {}.", with_verb(waiters, "waits", "wait"),
                         rank, process.node,
                         process.state == Process::State::computing
                             ? "has been computing for " + seconds_text(process.seconds)
                             : "is in MPI")}};
  }
  return {};
}

}  // namespace

Findings findings_in(const Snapshot& snapshot) {
  const WaitGraph graph(snapshot);
  Findings findings;
  const auto add = [&](Findings more) {
    more.resize(std::min(more.size(), most_findings));
    for (Finding& finding : more) {
      finding.message[0] = static_cast<char>(std::toupper(finding.message[0]));
      findings.push_back(std::move(finding));
    }
  };
  add(dead_ports(snapshot));
  add(silences(snapshot, graph));
  add(mismatches(snapshot));
  add(deadlocks(graph));
  add(missing_from_collectives(snapshot, graph));
  add(bottlenecks(snapshot, graph, findings));
  return findings;
}

}  // namespace weft::tool::status
