#include "tools/weft/report/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tools/weft/display.hpp"

namespace weft::tool {
namespace {

/// In seconds. A later one would overflow the clock.
constexpr std::uint64_t last_time = 9'000'000'000;

std::uint64_t endpoint_id(const nlohmann::json& text) {
  return std::strtoull(text.get<std::string>().c_str(), nullptr, 16);
}

void collect_figures(const nlohmann::json& object, const std::string& prefix, int depth,
                     std::map<std::string, std::uint64_t>& figures) {
  for (const auto& item : object.items()) {
    if (item.value().is_number_unsigned()) figures[prefix + item.key()] = item.value();
    if (item.value().is_object() && depth > 0) {
      collect_figures(item.value(), prefix + item.key() + '.', depth - 1, figures);
    }
  }
}

/// Throws if a key has the wrong type.
ProcessRecord to_record(const nlohmann::json& json) {
  ProcessRecord record{
      .job = json.value("job", ""), .node = json.value("node", ""), .port = json.value("port", "")};
  if (json.contains("route") && !json["route"].is_null()) record.route = json["route"];
  if (record.node.empty()) record.node = json.value("host", "");
  collect_figures(json, "", 2, record.figures);
  if (record.figures.contains("rank")) record.rank = record.figure("rank");
  const nlohmann::json none = nlohmann::json::object();
  for (const auto& id : json.value("endpoints", none)) record.endpoints.push_back(endpoint_id(id));
  for (const auto& peer : json.value("peers", none)) {
    record.peers.push_back({.endpoint = endpoint_id(peer.at("endpoint")),
                            .sent = {peer.at("messages"), peer.at("bytes")},
                            .retransmits = peer.at("retransmits"),
                            .failed = peer.at("failed"),
                            .waited_us = peer.value("waited_us", std::uint64_t{0})});
  }
  for (const auto& rail : json.value("rails", none)) {
    record.rails.push_back(
        {rail.at("port"), rail.at("role"), rail.at("bytes"), rail.at("read_bytes")});
  }
  for (const auto& move : json.value("moves", none)) {
    const auto time =
        std::chrono::seconds(std::min(move.at("time").get<std::uint64_t>(), last_time));
    record.moves.push_back({std::chrono::system_clock::time_point(time), move.at("from"),
                            move.at("to"), move.at("cause")});
  }
  for (const auto& event : json.value("events", none)) {
    record.events.push_back({std::min(event.at("time_ms").get<std::uint64_t>(), 1000 * last_time),
                             event.at("kind"), event.at("port"), event.at("text")});
  }
  record.id = json.value("id", "");
  record.is_final = json.value("final", true);
  const nlohmann::json counts = json.value("fallbacks", none);
  for (const auto& item : counts.items()) {
    record.fall_backs[item.key()] = json.value("fallback_messages", none).value(item.key(), "");
  }
  return record;
}

/// A file holds one process, or a node's one after another.
Result<std::vector<ProcessRecord>> read_records(const std::string& path) {
  const auto unusable = [&](std::string_view why) {
    return tl::unexpected(Error{Status::invalid_argument, fmt::format("{} {}", path, why)});
  };
  std::ifstream file(path);
  if (!file) return unusable("cannot be read");
  try {
    std::vector<ProcessRecord> records;
    do {
      nlohmann::json json;
      file >> json;
      if (!json.contains("lanes") || !json.contains("version"))
        return unusable("holds no statistics");
      if (json["version"].get<std::int64_t>() > statistics_version) {
        return unusable("is from a later release of Weft; use that release's `weft report`");
      }
      records.push_back(to_record(json));
    } while (!(file >> std::ws).eof());
    return records;
  } catch (const std::exception&) {
    return unusable("is cut short or damaged");
  }
}

std::string ranks_text(const Job& job) {
  std::set<std::string> nodes;
  for (const ProcessRecord& process : job.processes) nodes.insert(process.node);
  const std::size_t reported = job.processes.size();
  const std::uint64_t ranks = job.highest("ranks");
  return fmt::format("{} on {}",
                     reported < ranks ? fmt::format("{} of {} ranks reported,", reported, ranks)
                                      : count_text(reported, "rank"),
                     count_text(nodes.size(), "node"));
}

}  // namespace

std::uint64_t ProcessRecord::figure(const std::string& key) const {
  const auto found = figures.find(key);
  return found == figures.end() ? 0 : found->second;
}

std::map<std::string, std::uint64_t> ProcessRecord::figures_under(const std::string& prefix) const {
  std::map<std::string, std::uint64_t> found;
  for (auto entry = figures.lower_bound(prefix);
       entry != figures.end() && entry->first.starts_with(prefix); ++entry) {
    found[entry->first.substr(prefix.size())] = entry->second;
  }
  return found;
}

std::string ProcessRecord::label() const {
  return rank ? fmt::format("rank {}", *rank) : fmt::format("process {}", figure("pid"));
}

std::uint64_t Job::total(const std::string& key) const {
  std::uint64_t sum = 0;
  for (const ProcessRecord& process : processes) sum += process.figure(key);
  return sum;
}

std::uint64_t Job::highest(const std::string& key) const {
  std::uint64_t most = 0;
  for (const ProcessRecord& process : processes) most = std::max(most, process.figure(key));
  return most;
}

Result<std::set<std::string>> statistics_files(const std::string& folder) {
  std::set<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code unknown;
    const std::filesystem::path extension = entry->path().extension();
    if ((extension == ".json" || extension == ".jsonl") && entry->is_regular_file(unknown)) {
      files.insert(entry->path());
    }
  }
  if (!error) return files;
  return tl::unexpected(
      Error{Status::not_found, fmt::format("cannot list {}: {}", folder, error.message())});
}

Job read_job(const std::set<std::string>& files) {
  Job job;
  // A process may be in its own file and in those of its node.
  std::map<std::string, ProcessRecord> latest;
  const auto age = [](const ProcessRecord& record) {
    return std::pair(record.figure("time"), record.is_final);
  };
  for (const std::string& file : files) {
    Result<std::vector<ProcessRecord>> records = read_records(file);
    if (!records) job.skipped.push_back(records.error().message);
    for (ProcessRecord& record : std::move(records).value_or(std::vector<ProcessRecord>())) {
      const auto [kept, is_new] = latest.try_emplace(record.id.empty() ? file : record.id);
      if (is_new || age(record) >= age(kept->second)) kept->second = std::move(record);
    }
  }
  for (auto& [id, record] : latest) job.processes.push_back(std::move(record));
  std::stable_sort(job.processes.begin(), job.processes.end(),
                   [](const ProcessRecord& a, const ProcessRecord& b) { return a.rank < b.rank; });
  return job;
}

std::string summary_line(const Job& job) {
  std::set<std::string> ports;
  std::set<std::string> routes;
  std::set<std::string> fall_backs;
  for (const ProcessRecord& process : job.processes) {
    if (!process.port.empty()) ports.insert(process.port);
    for (const RailRecord& rail : process.rails) {
      if (rail.bytes + rail.read_bytes != 0) ports.insert(rail.port);
    }
    if (!process.route.empty()) routes.insert(process.route);
    for (const auto& entry : process.fall_backs) fall_backs.insert(entry.first);
  }
  std::vector<std::string> lanes;
  for (const Lane lane : all_lanes) {
    const std::string key = fmt::format("lanes.{}.", to_string(lane));
    if (job.total(key + "messages") == 0) continue;
    lanes.push_back(fmt::format("{} {}", to_string(lane), size_text(job.total(key + "bytes"))));
  }
  std::string line =
      fmt::format("{}; {}; {}; ", ranks_text(job),
                  ports.empty() ? "no port" : "port " + list_text({ports.begin(), ports.end()}, 4),
                  lanes.empty() ? "no traffic between ranks" : list_text(lanes));
  if (const auto count = job.total("bcast.multicast")) {
    line += count_text(count, "broadcast call") + " by multicast; ";
  }
  if (const auto count = job.total("collectives.multicast"); count > job.total("bcast.multicast")) {
    line += count_text(count - job.total("bcast.multicast"), "other collective call") +
            " by multicast; ";
  }
  if (const auto count = job.total("peers_failed"))
    line += count_text(count, "peer failure") + "; ";
  line += count_text(job.total("retransmits"), "retransmission") + "; ";
  line += fall_backs.empty() ? "no fall-backs"
                             : "fall-backs: " + list_text({fall_backs.begin(), fall_backs.end()});
  for (const std::string& route : routes) line += fmt::format("; {} route", route);
  return printable(line);
}

}  // namespace weft::tool
