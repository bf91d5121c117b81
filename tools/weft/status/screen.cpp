#include "tools/weft/status/screen.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/weft/display.hpp"

namespace weft::tool::status {
namespace {

constexpr std::size_t most_folds = 6;

/// A rank's state, and then what is pending there.
using Lines = std::vector<std::string>;

/// With a `ring`, peers are given by their distance in a ring of that many ranks.
Lines lines_of(Rank rank, const Process& process, Rank ring) {
  using enum Process::State;
  Lines lines = {process.state == finalizing ? "in MPI_Finalize"
                 : process.is_waiting()      ? "waiting in MPI"
                 : process.state == in_mpi   ? "in MPI"
                                             : "computing"};
  // What a busy rank has pending is over before anyone reads it.
  if (process.seconds < 1 && process.state != finalizing) return lines;
  for (const auto& [id, communicator] : process.communicators) {
    if (!communicator.collective.empty())
      lines.push_back(communicator.collective + " on " + communicator.name);
    if (communicator.pending != 0)
      lines.push_back(count_text(communicator.pending, "non-blocking broadcast") + " on " +
                      communicator.name);
  }
  const bool is_in_collective = lines.size() > 1;
  const auto add = [&](const std::vector<Message>& messages, const char* key, const char* what) {
    const auto oldest = std::ranges::find_if(messages, [&](const Message& each) {
      return !is_in_collective || each.collective.empty();
    });
    if (oldest == messages.end()) return;
    const Rank distance = ring == 0 ? 0 : (oldest->peer - rank + ring + ring / 2) % ring - ring / 2;
    const std::uint64_t count = process.counts.contains(key) ? process.counts.at(key) : 1;
    lines.push_back(fmt::format(
        "{} {} {}{}", oldest->is_probe ? "probe for" : what,
        ring == 0 || oldest->peer < 0 ? peer_text(oldest->peer)
                                      : fmt::format("own rank {:+}", distance),
        envelope_text(*oldest), count > 1 ? fmt::format(", and {} more", count - 1) : ""));
  };
  add(process.receives, "receives", "receive from");
  add(process.sends, "sends", "send to");
  add(process.unexpected, "unexpected", "unexpected message from");
  return lines;
}

using Fold = std::pair<Lines, Ranks>;

std::vector<Fold> fold(const Snapshot& snapshot) {
  std::map<Lines, Ranks> alike;
  std::map<Lines, Ranks> alike_in_a_ring;
  for (const auto& [rank, process] : snapshot.processes) {
    alike[lines_of(rank, process, 0)].insert(rank);
  }
  if (alike.size() <= most_folds) return {alike.begin(), alike.end()};
  std::vector<Fold> folds;
  const auto ring = static_cast<Rank>(snapshot.processes.size() + snapshot.silent.size() +
                                      snapshot.unasked.size());
  for (const auto& [lines, ranks] : alike) {
    if (ranks.size() > 1) {
      folds.emplace_back(lines, ranks);
    } else {
      alike_in_a_ring[lines_of(*ranks.begin(), snapshot.processes.at(*ranks.begin()), ring)].insert(
          *ranks.begin());
    }
  }
  for (const auto& [lines, ranks] : alike_in_a_ring) {
    folds.emplace_back(ranks.size() > 1
                           ? lines
                           : lines_of(*ranks.begin(), snapshot.processes.at(*ranks.begin()), 0),
                       ranks);
  }
  return folds;
}

std::string fold_text(const Snapshot& snapshot, const Fold& fold) {
  Process all = snapshot.processes.at(*fold.second.begin());
  std::set<std::string> nodes;
  double longest = 0;
  all.retransmits = 0;
  for (const Rank rank : fold.second) {
    const Process& process = snapshot.processes.at(rank);
    nodes.insert(process.node);
    all.seconds = std::min(all.seconds, process.seconds);
    longest = std::max(longest, process.seconds);
    all.lanes.insert(process.lanes.begin(), process.lanes.end());
    all.ports.insert(process.ports.begin(), process.ports.end());
    for (const std::string& port : process.ports_down) all.ports.insert(port + " (down)");
    all.retransmits += process.retransmits;
  }
  std::string time = seconds_text(longest);
  if (seconds_text(all.seconds) != time) time = seconds_text(all.seconds) + " to " + time;
  const auto list = [](const std::set<std::string>& items) {
    return items.empty() ? "none" : list_text({items.begin(), items.end()}, 4);
  };
  std::string text =
      printable(fmt::format(
          "{} on {}: {}{}", ranks_text(fold.second),
          nodes.size() == 1 ? all.node : count_text(nodes.size(), "node"), fold.first[0],
          longest < 1 || all.state == Process::State::finalizing ? "" : " for " + time)) +
      '\n';
  for (std::size_t line = 1; line < fold.first.size(); ++line)
    text += "    " + printable(fold.first[line]) + '\n';
  return text +
         printable(fmt::format("    lanes {}; ports {}; {}", list(all.lanes), list(all.ports),
                               count_text(all.retransmits, "retransmission"))) +
         '\n';
}

}  // namespace

std::string screen_of(const Snapshot& snapshot, const std::vector<Finding>& findings) {
  std::string text = findings.empty() ? "Nothing is found to be wrong.\n" : "";
  Ranks suspects;
  for (const Finding& finding : findings) {
    text += printable(finding.message) + '\n';
    if (finding.ranks.size() < most_folds)
      suspects.insert(finding.ranks.begin(), finding.ranks.end());
  }
  if (!snapshot.unasked.empty()) {
    text += fmt::format("Not asked: {}, since {}.\n", ranks_text(snapshot.unasked),
                        snapshot.obstacle.empty() ? "the rank that gathers has no address of them"
                                                  : printable(snapshot.obstacle));
  }
  text += '\n';
  std::vector<Fold> folds = fold(snapshot);
  std::ranges::sort(folds, {}, [&](const Fold& each) {
    return std::tuple(!suspects.contains(*each.second.begin()), -std::ssize(each.second),
                      *each.second.begin());
  });
  std::size_t hidden = 0;
  for (std::size_t i = 0; i < folds.size(); ++i) {
    if (i < most_folds) text += fold_text(snapshot, folds[i]);
    if (i >= most_folds) hidden += folds[i].second.size();
  }
  return hidden == 0 ? text
                     : text + fmt::format("{} in other states; see --json\n",
                                          count_text(hidden, "more rank"));
}

}  // namespace weft::tool::status
