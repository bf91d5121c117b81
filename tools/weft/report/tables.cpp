#include "tools/weft/report/tables.hpp"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "tools/weft/report/culprits.hpp"

namespace weft::tool {
namespace {

constexpr std::size_t listed_flows = 10;

std::string percent_text(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string lane_key(Lane lane, std::string_view figure) {
  return fmt::format("lanes.{}.{}", to_string(lane), figure);
}

Table lane_table(const Job& job) {
  Table table{"Lanes", {"Lane", "Messages", "Bytes", "Share"}};
  std::uint64_t all_bytes = 0;
  for (const Lane lane : all_lanes) all_bytes += job.total(lane_key(lane, "bytes"));
  for (const Lane lane : all_lanes) {
    const std::uint64_t bytes = job.total(lane_key(lane, "bytes"));
    table.rows.push_back({std::string(to_string(lane)),
                          std::to_string(job.total(lane_key(lane, "messages"))), size_text(bytes),
                          percent_text(bytes, all_bytes)});
  }
  return table;
}

Table port_table(const Job& job) {
  Table table{"Nodes and ports", {"Node", "Port", "Ranks", "Fabric bytes", "Retransmissions"}};
  std::map<std::pair<std::string, std::string>, std::array<std::uint64_t, 3>> sums;
  for (const ProcessRecord& process : job.processes) {
    auto& [ranks, bytes, retransmits] = sums[{process.node, process.port}];
    ++ranks;
    for (const Lane lane : {Lane::ud, Lane::rc, Lane::xrc}) {
      bytes += process.figure(lane_key(lane, "bytes"));
    }
    retransmits += process.figure("retransmits");
  }
  for (const auto& [place, sum] : sums) {
    table.rows.push_back({place.first, place.second.empty() ? "none" : place.second,
                          std::to_string(sum[0]), size_text(sum[1]), std::to_string(sum[2])});
  }
  return table;
}

/// Empty unless some process had more than one.
Table rail_table(const Job& job) {
  Table table{"Rails", {"Node", "Port", "Role at the end", "Ranks", "Sent in packets", "Read"}};
  std::map<std::array<std::string, 3>, std::array<std::uint64_t, 3>> sums;
  for (const ProcessRecord& process : job.processes) {
    if (process.rails.size() < 2) continue;
    for (const RailRecord& rail : process.rails) {
      auto& [ranks, sent, read] = sums[{process.node, rail.port, rail.role}];
      ++ranks;
      sent += rail.bytes;
      read += rail.read_bytes;
    }
  }
  for (const auto& [rail, sum] : sums) {
    table.rows.push_back(
        {rail[0], rail[1], rail[2], std::to_string(sum[0]), size_text(sum[1]), size_text(sum[2])});
  }
  return table;
}

/// The ranks of a node that made the same move in the same second share a row.
Table move_table(const Job& job) {
  Table table{"Moves between rails", {"Time (UTC)", "Node", "From", "To", "Ranks", "Cause"}};
  std::map<std::array<std::string, 5>, std::size_t> ranks;
  for (const ProcessRecord& process : job.processes) {
    for (const RailMove& move : process.moves) {
      const std::string time =
          fmt::format("{:%F %T}", fmt::gmtime(std::chrono::system_clock::to_time_t(move.time)));
      ++ranks[{time, process.node, move.from, move.to, move.cause}];
    }
  }
  for (const auto& [move, count] : ranks) {
    table.rows.push_back({move[0], move[1], move[2], move[3], std::to_string(count), move[4]});
  }
  return table;
}

Table event_table(const Job& job) {
  constexpr std::pair<const char*, const char*> events[] = {
      {"retransmits", "Packets sent again"},
      {"peers_failed", "Peers that failed"},
      {"dropped.malformed", "Packets dropped as malformed"},
      {"dropped.stranger", "Packets dropped as not of this job"},
      {"dropped.version", "Packets dropped as of another version"},
      {"connections.opened", "Connections opened"},
      {"connections.closed", "Idle connections closed"},
      {"connections.broken", "Connections that broke"},
      {"replayed_frames", "Frames replayed"},
      {"srq_growths", "Shared receive queue growths"},
      {"collectives.barrier", "Barrier calls served"},
      {"collectives.broadcast", "Broadcast calls served"},
      {"collectives.allreduce", "Allreduce calls served"},
      {"collectives.allgather", "Allgather calls served"},
      {"collectives.multicast", "Collective calls by multicast"},
      {"bcast.multicast", "Broadcast calls by multicast"},
      {"bcast.fallback", "Broadcast calls left to the MPI"},
      {"bcast.repairs", "Broadcast fragments repaired"}};
  Table table{"Events", {"Event", "In all", "Most in one rank"}};
  for (const auto& [key, label] : events) {
    if (job.total(key) == 0) continue;
    table.rows.push_back({label, std::to_string(job.total(key)), std::to_string(job.highest(key))});
  }
  return table;
}

Table fall_back_table(const Job& job) {
  Table table{"Fall-backs", {"Key", "Ranks", "Times", "Message"}};
  std::map<std::string, std::pair<std::size_t, std::string>> seen;
  for (const ProcessRecord& process : job.processes) {
    for (const auto& [key, message] : process.fall_backs) {
      ++seen.try_emplace(key, 0, message).first->second.first;
    }
  }
  for (const auto& [key, entry] : seen) {
    table.rows.push_back({key, std::to_string(entry.first),
                          std::to_string(job.total("fallbacks." + key)), entry.second});
  }
  return table;
}

/// The flows with the highest `weight`, leaving out those with none.
template <typename Weight>
Table flow_table(const Job& job, std::vector<Flow> flows, std::string title, Weight weight) {
  std::erase_if(flows, [&](const Flow& flow) { return weight(flow.traffic) == weight({}); });
  std::stable_sort(flows.begin(), flows.end(), [&](const Flow& a, const Flow& b) {
    return weight(a.traffic) > weight(b.traffic);
  });
  flows.resize(std::min(flows.size(), listed_flows));
  const auto name = [&](std::size_t index) {
    return fmt::format("{} on {}", job.processes[index].label(), job.processes[index].node);
  };
  Table table{std::move(title), {"From", "To", "Messages", "Bytes", "Retransmissions", "State"}};
  for (const Flow& flow : flows) {
    const PeerStatistics& traffic = flow.traffic;
    table.rows.push_back({name(flow.from),
                          flow.to
                              ? name(*flow.to)
                              : fmt::format("endpoint {:016x} (left no file)", traffic.endpoint),
                          std::to_string(traffic.sent.messages), size_text(traffic.sent.bytes),
                          std::to_string(traffic.retransmits), traffic.failed ? "failed" : "ok"});
  }
  return table;
}

}  // namespace

std::vector<Flow> flows_of(const Job& job) {
  std::map<std::uint64_t, std::size_t> owners;
  for (std::size_t index = 0; index < job.processes.size(); ++index) {
    for (const std::uint64_t endpoint : job.processes[index].endpoints) owners[endpoint] = index;
  }
  std::vector<Flow> flows;
  for (std::size_t from = 0; from < job.processes.size(); ++from) {
    std::map<std::size_t, std::size_t> flow_to;  // A process may have several endpoints.
    for (const PeerStatistics& peer : job.processes[from].peers) {
      const auto owner = owners.find(peer.endpoint);
      if (owner == owners.end()) {
        flows.push_back({from, std::nullopt, peer});
        continue;
      }
      const std::size_t position = flow_to.try_emplace(owner->second, flows.size()).first->second;
      if (position == flows.size()) flows.push_back({from, owner->second});
      PeerStatistics& sum = flows[position].traffic;
      sum.sent.messages += peer.sent.messages;
      sum.sent.bytes += peer.sent.bytes;
      sum.retransmits += peer.retransmits;
      sum.failed |= peer.failed;
      sum.waited_us += peer.waited_us;
    }
  }
  return flows;
}

std::vector<Table> report_tables(const Job& job) {
  const std::vector<Flow> flows = flows_of(job);
  std::vector<Table> tables = {
      wait_table(job, flows),
      time_line_table(job),
      port_error_table(job),
      lane_table(job),
      fall_back_table(job),
      move_table(job),
      event_table(job),
      flow_table(
          job, flows, "Worst peers",
          [](const PeerStatistics& peer) { return std::tuple(peer.failed, peer.retransmits); }),
      flow_table(job, flows, "Busiest peers",
                 [](const PeerStatistics& peer) { return peer.sent.bytes; }),
      port_table(job),
      rail_table(job)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace weft::tool
