#include "tools/weft/report/culprits.hpp"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>

namespace weft::tool {
namespace {

constexpr std::size_t most_rows = 16;
constexpr std::size_t most_events = 64;
/// A rank holds the others up if it waits for this much less of its time than most do.
constexpr double telling_difference = 0.25;
/// A shorter job is mostly start-up.
constexpr std::uint64_t shortest_job_us = 1'000'000;

struct Waiter {
  std::size_t process;
  double share;
};

/// Those that were sampled, with the least waiting first.
std::vector<Waiter> waiters_in(const Job& job) {
  std::vector<Waiter> waiters;
  for (std::size_t i = 0; i < job.processes.size(); ++i) {
    const auto elapsed = static_cast<double>(job.processes[i].figure("waits.elapsed_us"));
    if (elapsed > 0)
      waiters.push_back(
          {i, static_cast<double>(job.processes[i].figure("waits.waited_us")) / elapsed});
  }
  std::ranges::stable_sort(waiters, {}, &Waiter::share);
  return waiters;
}

std::string placed(const ProcessRecord& process) {
  return fmt::format("{} on {}", process.label(), process.node);
}

std::string slow_ranks(const Job& job) {
  const std::vector<Waiter> waiters = waiters_in(job);
  if (waiters.size() < 2 || job.highest("waits.elapsed_us") < shortest_job_us) return {};
  const double usual = waiters[waiters.size() / 2].share;
  std::vector<std::string> names;
  for (const Waiter& waiter : waiters) {
    if (waiter.share < usual - telling_difference)
      names.push_back(placed(job.processes[waiter.process]));
  }
  if (names.empty()) return {};
  return fmt::format(
      "The others wait for {}: most spent {:.0f}% of their time waiting, and {} {:.0f}%.",
      list_text(names, 4), 100 * usual, names.size() == 1 ? "it" : "the first of these",
      100 * waiters[0].share);
}

std::string outages(const Job& job) {
  std::vector<std::string> spells;
  for (const NodeEvent& spell : time_line(job)) {
    if (spell.event.kind != "port_down") continue;
    const std::string length =
        fmt::format("for {:.1f} s", static_cast<double>(spell.end_ms - spell.event.time_ms) / 1000);
    spells.push_back(fmt::format("{} on {} was down {} from {} UTC", spell.event.port, spell.node,
                                 spell.has_ended ? length : "to the end",
                                 clock_text(spell.event.time_ms)));
  }
  return spells.empty() ? "" : fmt::format("Port {}.", list_text(spells, 3));
}

std::string port_errors(const Job& job) {
  const Table table = port_error_table(job);
  if (table.rows.empty()) return {};
  const std::vector<std::string>& worst = table.rows[0];
  return fmt::format("Port {} on {} counted errors: {} rose by {}.", worst[1], worst[0], worst[2],
                     worst[3]);
}

}  // namespace

std::string clock_text(std::uint64_t time_ms) {
  return fmt::format("{:%T}.{:03}", fmt::gmtime(static_cast<std::time_t>(time_ms / 1000)),
                     time_ms % 1000);
}

std::vector<NodeEvent> time_line(const Job& job) {
  std::vector<NodeEvent> all;
  for (const ProcessRecord& process : job.processes) {
    for (const EventRecord& event : process.events) {
      all.push_back({.node = process.node,
                     .event = event,
                     .end_ms = std::max(event.time_ms, 1000 * process.figure("time"))});
    }
  }
  std::ranges::stable_sort(all, {}, [](const NodeEvent& each) { return each.event.time_ms; });
  std::vector<NodeEvent> merged;
  std::map<std::array<std::string, 3>, std::size_t> latest;
  for (const NodeEvent& each : all) {
    const auto& [time, kind, port, text] = each.event;
    const auto same = latest.find({each.node, port, kind});
    if (same != latest.end() && time < merged[same->second].event.time_ms + 1000 &&
        !merged[same->second].has_ended) {
      ++merged[same->second].ranks;
      continue;
    }
    const auto down =
        kind == "port_up" ? latest.find({each.node, port, "port_down"}) : latest.end();
    if (down != latest.end() && !std::exchange(merged[down->second].has_ended, true))
      merged[down->second].end_ms = time;
    latest[{each.node, port, kind}] = merged.size();
    merged.push_back(each);
  }
  return merged;
}

std::vector<std::string> findings_on(const Job& job) {
  std::vector<std::string> findings = {slow_ranks(job), outages(job), port_errors(job)};
  if (const auto failed = job.total("peers_failed"))
    findings.push_back(fmt::format("Ranks lost {}; see Worst peers.", count_text(failed, "peer")));
  std::erase(findings, "");
  if (!findings.empty()) return findings;
  return {waiters_in(job).empty() ? "These files hold no waits or events."
                                  : "No rank stands out as slow, and no port failed."};
}

Table wait_table(const Job& job, const std::vector<Flow>& flows) {
  std::vector<std::map<std::string, std::uint64_t>> awaited(job.processes.size());
  for (const Flow& flow : flows) {
    if (flow.to) awaited[flow.from][job.processes[*flow.to].label()] += flow.traffic.waited_us;
  }
  std::vector<Waiter> waiters = waiters_in(job);
  Table table{waiters.size() > most_rows ? "Waits: the ranks with least and most" : "Waits",
              {"Rank", "Waited", "Of its time", "Mostly for"}};
  if (waiters.size() > most_rows)
    waiters.erase(waiters.begin() + most_rows / 2, waiters.end() - most_rows / 2);
  for (const auto& [index, share] : waiters) {
    const ProcessRecord& process = job.processes[index];
    for (const auto& [rank, time] : process.figures_under("waits.for_rank_us."))
      awaited[index]["rank " + rank] += time;
    std::vector<std::pair<std::uint64_t, std::string>> parts;
    for (const auto& [name, time] : awaited[index]) parts.emplace_back(time, name);
    std::ranges::sort(parts, std::greater());
    const auto waited = static_cast<double>(process.figure("waits.waited_us"));
    std::vector<std::string> names;
    for (const auto& [time, name] : parts) {
      const double part = static_cast<double>(time) / waited;
      if (names.size() < 3 && part >= 0.05)
        names.push_back(fmt::format("{} ({:.0f}%)", name, 100 * part));
    }
    table.rows.push_back({placed(process), fmt::format("{:.2f} s", waited / 1e6),
                          fmt::format("{:.0f}%", 100 * share), list_text(names)});
  }
  return table;
}

Table time_line_table(const Job& job) {
  const std::vector<NodeEvent> events = time_line(job);
  Table table{events.size() > most_events
                  ? fmt::format("Time line: the first {} of {} events", most_events, events.size())
                  : "Time line",
              {"Time (UTC)", "Node", "Ranks", "Event", "Message"}};
  for (const NodeEvent& each : events) {
    if (table.rows.size() == most_events) break;
    // What follows the first sentence is advice.
    const std::string& text = each.event.text;
    table.rows.push_back({clock_text(each.event.time_ms), each.node, std::to_string(each.ranks),
                          each.event.kind, text.substr(0, text.find(". "))});
  }
  return table;
}

Table port_error_table(const Job& job) {
  std::map<std::pair<std::string, std::string>, std::uint64_t> counts;
  for (const ProcessRecord& process : job.processes) {
    for (const auto& [key, count] : process.figures_under("port_errors.")) {
      if (count != 0) counts[{process.node, key}] = std::max(counts[{process.node, key}], count);
    }
  }
  std::vector<std::pair<std::pair<std::string, std::string>, std::uint64_t>> highest(counts.begin(),
                                                                                     counts.end());
  std::ranges::stable_sort(highest, std::greater(), [](const auto& each) { return each.second; });
  highest.resize(std::min(highest.size(), most_rows));
  Table table{"Ports' error counters", {"Node", "Port", "Counter", "Rise"}};
  for (const auto& [place, count] : highest) {
    const std::size_t dot = place.second.rfind('.');
    table.rows.push_back({place.first, place.second.substr(0, dot), place.second.substr(dot + 1),
                          std::to_string(count)});
  }
  return table;
}

}  // namespace weft::tool
