#include "tools/weft/status/snapshot.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/weft/display.hpp"

namespace weft::tool::status {
namespace {

using Json = nlohmann::json;
using Owners = std::map<std::string, Rank>;

std::vector<Message> read_messages(Json& list, const Owners& owners,
                                   const std::map<std::uint32_t, std::string>& names) {
  std::vector<Message> messages;
  for (Json& json : list) {
    Message& message = messages.emplace_back(Message{.context = json.value("context", 0U),
                                                     .collective = json.value("collective", ""),
                                                     .bits = json.value("bits", ""),
                                                     .is_probe = json.value("probe", false)});
    if (!json["peer"].is_null()) {
      const auto owner = owners.find(json["peer"]);
      message.peer = owner != owners.end() ? owner->second : unknown_rank;
    }
    json["rank"] = message.peer >= 0 ? Json(message.peer) : Json();
    if (!json.contains("context")) continue;
    if (!json["tag"].is_null()) message.tag = json["tag"].get<int>();
    const auto name = names.find(message.context);
    json["communicator"] = message.communicator =
        name != names.end() ? name->second : fmt::format("communicator {}", message.context);
  }
  return messages;
}

Process read_process(Json& json, const Owners& owners) {
  using enum Process::State;
  Process process{.node = json.at("node"),
                  .state = json.at("state") == "in_mpi"    ? in_mpi
                           : json["state"] == "finalizing" ? finalizing
                                                           : computing,
                  .seconds = json.at("seconds"),
                  .counts = json.at("counts"),
                  .retransmits = json.at("retransmits")};
  std::map<std::uint32_t, std::string> names;
  for (const Json& each : json.at("communicators")) {
    const std::uint32_t context = each.at("context");
    names[context] = each.value("name", "").empty() ? fmt::format("communicator {}", context)
                                                    : each["name"].get<std::string>();
    process.communicators[each.at("id")] = {names[context], each.at("calls"), each.at("collective"),
                                            each.at("pending")};
  }
  process.receives = read_messages(json.at("receives"), owners, names);
  process.sends = read_messages(json.at("sends"), owners, names);
  process.unexpected = read_messages(json.at("unexpected"), owners, names);
  for (const auto& lane : json.at("lanes").items()) {
    if (lane.value().at("messages") != 0) process.lanes.insert(lane.key());
  }
  for (const Json& rail : json.at("rails"))
    (rail.at("role") == "down" ? process.ports_down : process.ports).insert(rail.at("port"));
  return process;
}

}  // namespace

Snapshot read_snapshot(Json& gathered, std::uint32_t ranks) {
  Owners owners;
  Snapshot snapshot{.obstacle = gathered.value("obstacle", "")};
  for (Rank rank = 0; rank < ranks; ++rank) snapshot.unasked.insert(rank);
  for (Json& process : gathered.at("processes")) {
    if (process.at("rank").is_null()) process["rank"] = owners.size();
    snapshot.unasked.erase(owners[process.at("endpoint")] = process["rank"]);
  }
  // The provider knows no rank of a process that is silent, so it is taken for a missing one.
  for (Json& silent : gathered.at("silent")) {
    const bool is_named = silent.contains("rank");
    if (!is_named && snapshot.unasked.empty()) continue;
    const Rank rank = is_named ? silent["rank"].get<Rank>() : *snapshot.unasked.begin();
    if (is_named || gathered["silent"].size() == 1) owners[silent.at("endpoint")] = rank;
    snapshot.silent[rank] = {
        is_named || gathered["silent"].size() == 1 ? silent.value("cause", "") : "mute",
        silent.value("node", "")};
    snapshot.unasked.erase(rank);
  }
  std::sort(gathered["processes"].begin(), gathered["processes"].end(),
            [](const Json& a, const Json& b) { return a["rank"] < b["rank"]; });
  for (Json& process : gathered["processes"])
    snapshot.processes[process["rank"]] = read_process(process, owners);
  return snapshot;
}

std::string ranks_text(const Ranks& ranks) {
  std::vector<std::string> runs;
  for (auto rank = ranks.begin(); rank != ranks.end();) {
    const Rank first = *rank;
    Rank last = first;
    while (++rank != ranks.end() && *rank == last + 1) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  constexpr std::size_t most_runs = 6;
  if (runs.size() <= most_runs) return (ranks.size() == 1 ? "rank " : "ranks ") + list_text(runs);
  runs.resize(most_runs);
  return fmt::format("{} ranks ({}, ...)", ranks.size(), list_text(runs));
}

std::string seconds_text(double seconds) {
  if (seconds >= 300) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
}

std::string envelope_text(const Message& message) {
  if (message.communicator.empty()) return "with tag bits " + message.bits;
  if (!message.collective.empty())
    return fmt::format("in {} on {}", message.collective, message.communicator);
  return fmt::format("with {} on {}", message.tag ? fmt::format("tag {}", *message.tag) : "any tag",
                     message.communicator);
}

std::string peer_text(Rank peer) {
  return peer == any_rank       ? "any rank"
         : peer == unknown_rank ? "an unknown process"
                                : fmt::format("rank {}", peer);
}

}  // namespace weft::tool::status
