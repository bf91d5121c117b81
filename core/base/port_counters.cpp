#include "core/base/port_counters.hpp"

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <mutex>

namespace weft {
namespace {

/// InfiniBand's own, then those of the drivers mlx5, rxe, bnxt_re and irdma.
constexpr std::array error_files = {"counters/symbol_error",
                                    "counters/link_downed",
                                    "counters/link_error_recovery",
                                    "counters/port_rcv_errors",
                                    "counters/port_rcv_remote_physical_errors",
                                    "counters/port_xmit_discards",
                                    "counters/local_link_integrity_errors",
                                    "counters/excessive_buffer_overrun_errors",
                                    "hw_counters/out_of_buffer",
                                    "hw_counters/out_of_sequence",
                                    "hw_counters/packet_seq_err",
                                    "hw_counters/local_ack_timeout_err",
                                    "hw_counters/rnr_nak_retry_err",
                                    "hw_counters/duplicate_request",
                                    "hw_counters/out_of_seq_request",
                                    "hw_counters/rcvd_seq_err",
                                    "hw_counters/retry_exceeded_err",
                                    "hw_counters/link_downed",
                                    "hw_counters/to_retransmits",
                                    "hw_counters/RetransSegs"};

struct WatchedPorts {
  static WatchedPorts& get() {
    static auto* const only = new WatchedPorts;
    return *only;
  }

  std::mutex mutex;
  std::map<std::string, PortCounters> at_first;
};

}  // namespace

PortCounters read_port_errors(const std::string& port, const std::string& devices) {
  const std::size_t colon = port.rfind(':');
  const std::string folder =
      fmt::format("{}/{}/ports/{}/", devices, port.substr(0, colon), port.substr(colon + 1));
  PortCounters counters;
  for (const std::string file : error_files) {
    if (std::uint64_t count = 0; std::ifstream(folder + file) >> count)
      counters[file.substr(file.find('/') + 1)] = count;
  }
  return counters;
}

void watch_port_errors(const std::string& port) {
  WatchedPorts& ports = WatchedPorts::get();
  const std::lock_guard lock(ports.mutex);
  if (!ports.at_first.contains(port)) ports.at_first[port] = read_port_errors(port);
}

std::map<std::string, PortCounters> port_errors() {
  WatchedPorts& ports = WatchedPorts::get();
  const std::lock_guard lock(ports.mutex);
  std::map<std::string, PortCounters> risen;
  for (auto& [port, before] : ports.at_first) {
    // An administrator may have reset them.
    for (const auto& [name, count] : read_port_errors(port))
      risen[port][name] = count >= before[name] ? count - before[name] : count;
  }
  return risen;
}

}  // namespace weft
