// The software fabric's counters as JSON. Keys are only ever added.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/weft/soft.hpp"

namespace weft::tool::soft_fabric {
namespace {

using CounterTree = nlohmann::json;
using soft::QueueKind;

constexpr int counters_version = 1;

constexpr std::pair<QueueKind, const char*> queue_pair_names[] = {
    {QueueKind::ud, "ud"},
    {QueueKind::rc, "rc"},
    {QueueKind::uc, "uc"},
    {QueueKind::xrc_send, "xrc_send"},
    {QueueKind::xrc_recv, "xrc_recv"}};
constexpr const char* object_names[soft::object_kind_count] = {
    "context", "pd", "mr", "cq", "channel", "qp", "srq", "ah", "xrcd"};

using Counts = soft::ProcessCounters;
constexpr std::pair<const char*, soft::Counter Counts::*> plain_counts[] = {
    {"/sends/multicast", &Counts::multicast_sends},
    {"/sent_bytes", &Counts::sent_bytes},
    {"/rdma/reads", &Counts::rdma_reads},
    {"/rdma/writes", &Counts::rdma_writes},
    {"/rdma/atomics", &Counts::atomics},
    {"/signalled", &Counts::signalled},
    {"/dropped", &Counts::dropped},
    {"/duplicated", &Counts::duplicated},
    {"/reordered", &Counts::reordered},
    {"/undeliverable", &Counts::undeliverable},
    {"/no_receive", &Counts::no_receive},
    {"/ordered_regions", &Counts::ordered_regions},
    {"/rnr_retries", &Counts::rnr_retries},
    {"/errors", &Counts::errors},
    {"/refusals", &Counts::refusals},
    {"/registrations", &Counts::registrations},
    {"/calls/post_send", &Counts::post_send_calls},
    {"/calls/post_recv", &Counts::post_receive_calls},
    {"/calls/poll_cq", &Counts::poll_calls},
    {"/calls/control", &Counts::control_calls}};
constexpr std::pair<const char*, QueueKind> send_counts[] = {{"/sends/ud", QueueKind::ud},
                                                             {"/sends/rc", QueueKind::rc},
                                                             {"/sends/uc", QueueKind::uc},
                                                             {"/sends/xrc", QueueKind::xrc_send}};

using Processes = std::span<const soft::Process>;

template <typename Read>
std::uint64_t sum_over(Processes processes, Read read) {
  std::uint64_t sum = 0;
  for (const soft::Process& process : processes) sum += read(process);
  return sum;
}

CounterTree summed_counts(Processes processes) {
  CounterTree tree;
  for (const auto& count : plain_counts) {
    tree[CounterTree::json_pointer(count.first)] =
        sum_over(processes, [&](const auto& one) { return +(one.counters.*count.second); });
  }
  for (const auto& count : send_counts) {
    tree[CounterTree::json_pointer(count.first)] = sum_over(
        processes, [&](const auto& one) { return +one.counters.sends[index_of(count.second)]; });
  }
  std::uint64_t leaked = 0;
  for (std::size_t kind = 0; kind < soft::object_kind_count; ++kind) {
    const std::uint64_t left = sum_over(processes, [&](const soft::Process& one) {
      return one.exited && !one.alive() ? +one.counters.objects[kind] : 0;
    });
    tree["leaked"][object_names[kind]] = left;
    leaked += left;
    tree["live"][object_names[kind]] = sum_over(processes, [&](const soft::Process& one) {
      return one.alive() ? +one.counters.objects[kind] : 0;
    });
  }
  tree["leaked"]["total"] = leaked;
  return tree;
}

void add_peaks(CounterTree& tree, std::span<const soft::Gauge> queues, const soft::Gauge& bytes) {
  for (const auto& name : queue_pair_names) {
    tree["qps_peak"][name.second] = queues[index_of(name.first)].peak.load();
  }
  tree["registered_bytes_peak"] = bytes.peak.load();
}

CounterTree sends_by_port(Processes processes) {
  CounterTree tree = CounterTree::object();
  for (const soft::Port& port : soft::fabric().ports) {
    const std::uint64_t sends =
        sum_over(processes, [&](const auto& one) { return +one.counters.port_sends[port.index]; });
    if (sends == 0) continue;
    const char* device = soft::fabric().devices[port.device].name.data();
    CounterTree& entry = tree[fmt::format("{}:{}", device, port.number)];
    entry = sends + (entry.is_null() ? 0 : entry.get<std::uint64_t>());
  }
  return tree;
}

CounterTree process_counts(const soft::Process& process) {
  CounterTree tree = summed_counts({&process, 1});
  add_peaks(tree, process.counters.queues, process.counters.registered_bytes);
  tree["port_sends"] = sends_by_port({&process, 1});
  tree["pid"] = process.pid;
  tree["node"] = process.node;
  tree["rank"] = process.rank >= 0 ? CounterTree(process.rank) : CounterTree();
  tree["state"] = process.alive() ? "running" : process.exited ? "exited" : "killed";
  return tree;
}

void keep_larger(soft::Gauge& largest, const soft::Gauge& gauge) {
  largest.peak = std::max(largest.peak.load(), gauge.peak.load());
}

}  // namespace

std::string counters_text() {
  soft::Fabric& fabric = soft::fabric();
  const Processes processes(fabric.processes.begin(), fabric.processes.end());
  CounterTree tree = summed_counts(processes);
  tree["version"] = counters_version;
  tree["seed"] = fabric.configuration.seed;
  add_peaks(tree, fabric.queues, fabric.registered_bytes);
  tree["port_sends"] = sends_by_port(processes);
  tree["processes"] = CounterTree::array();
  std::array<soft::Gauge, soft::queue_kind_count> most_queues{};
  soft::Gauge most_bytes{};
  for (const soft::Process& process : processes) {
    tree["processes"].push_back(process_counts(process));
    for (std::size_t kind = 0; kind < most_queues.size(); ++kind) {
      keep_larger(most_queues[kind], process.counters.queues[kind]);
    }
    keep_larger(most_bytes, process.counters.registered_bytes);
  }
  add_peaks(tree["process_max"], most_queues, most_bytes);
  return tree.dump(2) + "\n";
}

}  // namespace weft::tool::soft_fabric
