#include "core/base/statistics.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/base/descriptor.hpp"
#include "core/base/error.hpp"
#include "core/base/events.hpp"
#include "core/base/file_limit.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/base/port_counters.hpp"
#include "weft/version.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

template <typename Owner>
struct Figure {
  const char* pointer;  ///< Where it stands in the file; see docs/statistics.md.
  std::uint64_t Owner::*member;
  bool is_peak = false;
};

constexpr auto endpoint_figures = std::to_array<Figure<Statistics>>({
    {"/retransmits", &Statistics::retransmits},
    {"/dropped/malformed", &Statistics::dropped_malformed},
    {"/dropped/stranger", &Statistics::dropped_stranger},
    {"/dropped/version", &Statistics::dropped_version},
    {"/connections/opened", &Statistics::connections_opened},
    {"/connections/closed", &Statistics::connections_closed},
    {"/connections/peak", &Statistics::connections_peak, true},
    {"/srq_growths", &Statistics::srq_growths},
    {"/zero_copy_bytes", &Statistics::zero_copy_bytes},
    {"/unexpected_bytes_peak", &Statistics::unexpected_bytes_peak, true},
    {"/peers_failed", &Statistics::peers_failed},
});

constexpr auto bcast_figures = std::to_array<Figure<BcastStatistics>>({
    {"/bcast/multicast", &BcastStatistics::multicast},
    {"/bcast/fallback", &BcastStatistics::fallback},
    {"/bcast/repairs", &BcastStatistics::repairs},
});

constexpr auto collective_figures = std::to_array<Figure<CollectiveStatistics>>({
    {"/collectives/barrier", &CollectiveStatistics::barrier},
    {"/collectives/broadcast", &CollectiveStatistics::broadcast},
    {"/collectives/allreduce", &CollectiveStatistics::allreduce},
    {"/collectives/allgather", &CollectiveStatistics::allgather},
    {"/collectives/multicast", &CollectiveStatistics::multicast},
    {"/collectives/teams_formed", &CollectiveStatistics::teams_formed},
    {"/collectives/teams_reused", &CollectiveStatistics::teams_reused},
});

template <typename Owner, typename Figures>
void add_figures(Owner& total, const Owner& more, const Figures& figures) {
  for (const auto& figure : figures) {
    std::uint64_t& sum = total.*figure.member;
    sum = figure.is_peak ? std::max(sum, more.*figure.member) : sum + more.*figure.member;
  }
}

void add_traffic(Traffic& total, const Traffic& more) {
  total.messages += more.messages;
  total.bytes += more.bytes;
}

void add_peers(std::vector<PeerStatistics>& total, const std::vector<PeerStatistics>& more) {
  std::map<std::uint64_t, std::size_t> positions;
  for (std::size_t i = 0; i < total.size(); ++i) positions[total[i].endpoint] = i;
  for (const PeerStatistics& peer : more) {
    const std::size_t position = positions.try_emplace(peer.endpoint, total.size()).first->second;
    if (position == total.size()) total.push_back({.endpoint = peer.endpoint});
    add_traffic(total[position].sent, peer.sent);
    total[position].retransmits += peer.retransmits;
    total[position].failed |= peer.failed;
    total[position].waited_us += peer.waited_us;
  }
}

Json traffic_json(const Traffic& traffic) {
  return {{"messages", traffic.messages}, {"bytes", traffic.bytes}};
}

std::atomic<bool> provider_ran{false};
std::atomic<bool> native_ran{false};

Json route_json() {
  if (native_ran) return "native";
  return provider_ran ? Json("provider") : Json();
}

Json process_json() {
  const auto rank = job_rank();
  const auto ranks = job_size();
  Json json = {{"version", statistics_version},
               {"weft", version().text},
               {"job", job_name()},
               {"rank", rank ? Json(*rank) : Json()},
               {"ranks", ranks ? Json(*ranks) : Json()},
               {"route", route_json()},
               {"host", host_name()},
               {"node", process_settings() ? process_settings()->node_id : ""},
               {"pid", ::getpid()},
               {"time", ::time(nullptr)},
               {"fallbacks", Json::object()},
               {"fallback_messages", Json::object()}};
  for (const FallBack& counted : fall_backs()) {
    json["fallbacks"][counted.key] = counted.count;
    json["fallback_messages"][counted.key] = counted.first_message;
  }
  return json;
}

void add_rails(RailReport& total, const RailReport& more) {
  for (const RailStatistics& rail : more.rails) {
    auto sum = std::ranges::find(total.rails, rail.port, &RailStatistics::port);
    if (sum == total.rails.end()) sum = total.rails.insert(sum, {.port = rail.port});
    sum->role = rail.role;
    add_traffic(sum->sent, rail.sent);
    sum->read_bytes += rail.read_bytes;
  }
  total.moves.insert(total.moves.end(), more.moves.begin(), more.moves.end());
  total.broken_connections += more.broken_connections;
  total.replayed_frames += more.replayed_frames;
}

void put_rails(Json& json, const RailReport& report) {
  Json& rails = json["rails"] = Json::array();
  for (const RailStatistics& rail : report.rails) {
    Json& entry = rails.emplace_back(traffic_json(rail.sent));
    entry["port"] = rail.port;
    entry["role"] = to_string(rail.role);
    entry["read_bytes"] = rail.read_bytes;
  }
  Json& moves = json["moves"] = Json::array();
  for (const RailMove& move : report.moves) {
    moves.push_back({{"time", std::chrono::system_clock::to_time_t(move.time)},
                     {"from", move.from},
                     {"to", move.to},
                     {"cause", move.cause}});
  }
  json["connections"]["broken"] = report.broken_connections;
  json["replayed_frames"] = report.replayed_frames;
}

void put_waits_and_events(Json& json, const WaitStatistics& waits) {
  json["waits"] = {{"elapsed_us", waits.elapsed_us},
                   {"waited_us", waits.waited_us},
                   {"for_rank_us", Json::object()}};
  for (const auto& [rank, time] : waits.for_rank_us)
    json["waits"]["for_rank_us"][std::to_string(rank)] = time;
  Json& events = json["events"] = Json::array();
  for (const Event& event : recorded_events()) {
    const auto time = std::chrono::floor<std::chrono::milliseconds>(event.time).time_since_epoch();
    events.push_back({{"time_ms", time.count()},
                      {"kind", event.kind},
                      {"port", event.port},
                      {"text", event.text}});
  }
  json["port_errors"] = port_errors();
}

Json statistics_json(const Statistics& statistics, const RailReport& rails) {
  Json json = process_json();
  put_waits_and_events(json, statistics.waits);
  put_rails(json, rails);
  json["port"] = statistics.port;
  json["self"] = traffic_json(statistics.self);
  for (const Lane lane : all_lanes) {
    json["lanes"][std::string(to_string(lane))] = traffic_json(statistics.lane(lane));
  }
  for (const auto& figure : endpoint_figures) {
    json[Json::json_pointer(figure.pointer)] = statistics.*figure.member;
  }
  for (const auto& figure : bcast_figures) {
    json[Json::json_pointer(figure.pointer)] = statistics.bcast.*figure.member;
  }
  for (const auto& figure : collective_figures) {
    json[Json::json_pointer(figure.pointer)] = statistics.collectives.*figure.member;
  }
  Json& endpoints = json["endpoints"] = Json::array();
  for (const std::uint64_t id : statistics.endpoints) endpoints.push_back(endpoint_text(id));
  Json& peers = json["peers"] = Json::array();
  for (const PeerStatistics& peer : statistics.peers) {
    Json& entry = peers.emplace_back(traffic_json(peer.sent));
    entry["endpoint"] = endpoint_text(peer.endpoint);
    entry["retransmits"] = peer.retransmits;
    entry["failed"] = peer.failed;
    entry["waited_us"] = peer.waited_us;
  }
  return json;
}

std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// A failure shows when the file is opened.
void make_folders(const std::string& folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    ::mkdir(folder.substr(0, end).c_str(), 0777);
  }
}

/// Leaves the cause of a failure in errno.
bool write_new_file(const std::string& path, std::string_view content) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  while (file && !content.empty()) {
    const ssize_t count = ::write(file.get(), content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return static_cast<bool>(file);
}

/// Containers repeat host names and process ids, hence the random part.
std::string unique_name() {
  std::string host = host_name();
  std::replace(host.begin(), host.end(), '/', '_');
  const auto rank = job_rank();
  return fmt::format("{}-{}-{}-{:08x}", rank ? fmt::format("rank{}", *rank) : "process", host,
                     ::getpid(), random_id() >> 32);
}

bool is_another_hosts(const std::string& folder) {
  return is_temporary_folder(folder) && ::access(folder.c_str(), F_OK) != 0;
}

/// What the process's closed endpoints have done.
struct ProcessTotals {
  /// Null if the process writes no statistics. A forked child starts anew.
  static ProcessTotals* get(std::unique_lock<std::mutex>& lock) {
    const Result<Settings>& settings = process_settings();
    if (!settings || settings->stats.empty() || is_another_hosts(settings->stats)) return nullptr;
    static auto* const mutex = new std::mutex;  // Endpoints may close in exit handlers.
    static auto* const totals = new ProcessTotals;
    lock = std::unique_lock(*mutex);
    if (totals->process != ::getpid()) *totals = {::getpid(), unique_name()};
    return totals;
  }

  Json json(bool is_final) const {
    Json json = statistics_json(statistics, rails);
    json["id"] = name;
    json["final"] = is_final;
    return json;
  }

  void write(const Json& json) const {
    const auto written =
        replace_statistics_file(text_of(json, 1), process_settings()->stats, name + ".json");
    if (!written) warn_once("statistics", written.error().message);
  }

  pid_t process = 0;
  std::string name;
  Statistics statistics = {};
  RailReport rails = {};
};

}  // namespace

bool is_temporary_folder(const std::string& folder) {
  return folder.substr(folder.rfind('/') + 1).starts_with(temporary_statistics_prefix);
}

std::string endpoint_text(std::uint64_t endpoint) { return fmt::format("{:016x}", endpoint); }

void add_statistics(Statistics& total, const Statistics& more) {
  total.endpoints.insert(total.endpoints.end(), more.endpoints.begin(), more.endpoints.end());
  if (total.port.empty()) total.port = more.port;
  for (std::size_t i = 0; i < total.lanes.size(); ++i) add_traffic(total.lanes[i], more.lanes[i]);
  add_traffic(total.self, more.self);
  add_figures(total, more, endpoint_figures);
  add_figures(total.bcast, more.bcast, bcast_figures);
  add_figures(total.collectives, more.collectives, collective_figures);
  // One thread polls all endpoints at once.
  if (more.waits.waited_us >= total.waits.waited_us && more.waits.elapsed_us != 0)
    total.waits = more.waits;
  add_peers(total.peers, more.peers);
}

Result<> replace_statistics_file(std::string_view text, const std::string& folder,
                                 const std::string& name) {
  make_folders(folder);
  const std::string path = fmt::format("{}/{}", folder, name);
  const std::string draft = fmt::format("{}/.{}.part", folder, name);
  if (auto fits = check_file_limit(text.size(), "writing statistics"); !fits) return fits;
  if (write_new_file(draft, text) && ::rename(draft.c_str(), path.c_str()) == 0) {
    return {};
  }
  const int cause = errno;
  ::unlink(draft.c_str());
  return fail_errno(cause, fmt::format("cannot write statistics to {} (FI_WEFT_STATS)", folder));
}

void record_route(MpiRoute route) {
  (route == MpiRoute::native ? native_ran : provider_ran) = true;
}

std::string_view to_string(RailRole role) noexcept {
  constexpr std::array names = {"down", "standby", "listening", "active"};
  return names.at(static_cast<std::size_t>(role));
}

void record_statistics(const Statistics& statistics) { record_statistics(statistics, {}); }

void record_statistics(const Statistics& statistics, const RailReport& rails) {
  std::unique_lock<std::mutex> lock;
  ProcessTotals* totals = ProcessTotals::get(lock);
  if (totals == nullptr) return;
  add_statistics(totals->statistics, statistics);
  add_rails(totals->rails, rails);
  totals->write(totals->json(true));
}

void checkpoint_statistics(std::span<const OpenStatistics> open,
                           const std::function<bool(const std::string&)>& hand_over) {
  std::unique_lock<std::mutex> lock;
  const ProcessTotals* totals = ProcessTotals::get(lock);
  if (totals == nullptr) return;
  ProcessTotals all = *totals;
  for (const auto& [statistics, rails] : open) {
    const bool has_closed_since =
        std::ranges::count(totals->statistics.endpoints, statistics.endpoints.at(0)) != 0;
    if (has_closed_since) return;
    add_statistics(all.statistics, statistics);
    add_rails(all.rails, rails);
  }
  const Json json = all.json(false);
  if (!hand_over(all.name + '\n' + text_of(json, -1))) all.write(json);
}

}  // namespace weft
