#pragma once

#include <nlohmann/json_fwd.hpp>

#include "core/base/statistics.hpp"
#include "core/msg/worker.hpp"
#include "core/status/wait_meter.hpp"
#include "weft/monitor.hpp"

namespace weft::status {

/// Reads what an endpoint's application is doing. Every call needs the endpoint's lock.
///
/// The application's own polls take the samples, so no thread wakes for them, and a rank that
/// computes pays nothing.
class Observer {
 public:
  /// `view` may be null.
  Observer(msg::Worker& worker, JobView* view) : worker_(worker), view_(view) {}

  void on_poll(Time now, std::uint64_t fruitless_polls);
  /// One entry of the array `processes`; see docs/status.md.
  nlohmann::json describe(Time now);
  OpenStatistics statistics(Time now);

 private:
  void blame(Duration waited);
  void end_window(Time now);
  /// The thread that polled last is ready to run, and has hardly run since.
  bool lacks_processor() const;
  std::uint64_t activity();
  void describe_state(nlohmann::json& json, Time now);
  void describe_operations(nlohmann::json& json);
  void describe_links(nlohmann::json& json);
  nlohmann::json describe_message(std::uint64_t peer, std::uint64_t tag,
                                  std::uint64_t ignore) const;

  msg::Worker& worker_;
  JobView* view_;
  Time start_ = Clock::now();
  WaitMeter meter_{start_};
  std::vector<peer::Peer*> awaited_;

  // Whether anything happens is judged window by window.
  Time window_start_ = start_;
  WaitMeter::Sample in_window_;
  bool mostly_polls_ = false;
  std::uint64_t activity_ = 0;
  Time quiet_since_ = start_;
  std::optional<msg::Inbox::Miss> probe_;
  pid_t poller_ = 0;
  clockid_t poller_clock_ = 0;
};

}  // namespace weft::status
