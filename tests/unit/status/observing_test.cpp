#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "core/base/events.hpp"
#include "core/base/port_counters.hpp"
#include "core/status/wait_meter.hpp"
#include "tests/unit/scratch_folder.hpp"
#include "weft/monitor.hpp"

namespace weft::status {
namespace {

using namespace std::chrono_literals;

/// A millisecond of polling, and then a gap of 20.
Duration waited_with(WaitMeter::Usage usage) {
  WaitMeter meter{Time()};
  for (int poll = 1; poll <= 100; ++poll) EXPECT_FALSE(meter.on_poll(Time(poll * 10us), 0));
  EXPECT_TRUE(meter.on_poll(Time(21ms), 0));
  return meter.sample(usage).waited;
}

TEST(WaitMeter, AGapIsWaitingOnlyIfTheThreadHasNeitherComputedNorSlept) {
  EXPECT_EQ(waited_with({.processor_time = 1010us}), 21ms);
  EXPECT_EQ(waited_with({.processor_time = 8ms}), 1ms);
  EXPECT_EQ(waited_with({.processor_time = 1010us, .sleeps = 1}), 1ms);
}

TEST(WaitMeter, TimeInTheRunQueueIsDividedAsProcessorTimeIs) {
  EXPECT_EQ(waited_with({.processor_time = 1010us, .sleeps = 1, .queued = 15ms}), 16ms);
  EXPECT_EQ(waited_with({.processor_time = 4800us, .queued = 16ms}), 5ms);
}

TEST(WaitMeter, TheCostOfYieldingIsNeitherComputingNorPolling) {
  EXPECT_EQ(waited_with({.processor_time = 3ms, .preemptions = 30, .queued = 18ms}), 21ms);
  EXPECT_EQ(waited_with({.processor_time = 3ms, .sleeps = 1, .preemptions = 30, .queued = 15ms}),
            16ms);
  EXPECT_EQ(waited_with({.processor_time = 5200us, .preemptions = 2, .queued = 12ms}), 4ms);
}

/// Ten gaps, in which the thread has had its processor all the time.
Duration waited_in_gaps_of(Duration gap, std::uint64_t fruitless_polls) {
  WaitMeter meter{Time()};
  for (int count = 1; count <= 10; ++count) meter.on_poll(Time(count * gap), fruitless_polls);
  return meter.sample({.processor_time = 10 * gap}).waited;
}

TEST(WaitMeter, SlowPollsAreWaitingOnlyIfNoneFindsWork) {
  EXPECT_EQ(waited_in_gaps_of(300us, 256), 3ms);
  EXPECT_EQ(waited_in_gaps_of(300us, 0), 0ms);
  EXPECT_EQ(waited_in_gaps_of(300us, 8), 0ms);
  EXPECT_EQ(waited_in_gaps_of(2ms, 256), 0ms);
}

TEST(PortCounters, AreThoseErrorCountersThatTheDriverHas) {
  const ScratchFolder devices;
  for (const char* kind : {"counters", "hw_counters"})
    std::filesystem::create_directories(devices.path() + "/mlx5_0/ports/2/" + kind);
  devices.write("mlx5_0/ports/2/counters/symbol_error", "7\n");
  devices.write("mlx5_0/ports/2/counters/link_downed", "N/A (no PMA)\n");
  devices.write("mlx5_0/ports/2/counters/port_rcv_data", "1000\n");
  devices.write("mlx5_0/ports/2/hw_counters/out_of_buffer", "3\n");
  EXPECT_EQ(read_port_errors("mlx5_0:2", devices.path()),
            (PortCounters{{"out_of_buffer", 3}, {"symbol_error", 7}}));
  EXPECT_EQ(read_port_errors("mlx5_0:1", devices.path()), PortCounters{});
}

TEST(Events, AFlappingPortIsKeptAndRepeatsAreFolded) {
  for (const char* kind : {"port_down", "port_down", "port_up", "port_down"})
    record_event(kind, "", "flaps:1");
  EXPECT_EQ(std::ranges::count(recorded_events(), "flaps:1", &Event::port), 3);
}

TEST(Monitor, AnswersWhileItsApplicationPollsAndIsGoneAfterwards) {
  const auto own_job = [] {
    for (const RunningJob& job : find_jobs(1s).jobs) {
      if (std::ranges::count(job.processes, ::getpid()) != 0) return std::optional(job);
    }
    return std::optional<RunningJob>();
  };
  AddressTable addresses;
  const Settings settings{.lanes = {.shm = true, .ud = false, .rc = false}};
  Endpoint endpoint = Endpoint::open({.addresses = &addresses, .settings = &settings}).value();
  ASSERT_EQ(endpoint.receive_tagged(nullptr, 0, 0, any_peer, 0xabc, nullptr), Status::ok);
  {
    const Monitor monitor(endpoint, addresses);
    std::string answer;
    std::atomic<bool> has_asked = false;
    const std::jthread asker([&] {
      std::optional<RunningJob> job;
      for (int tries = 0; tries < 60 && !job; ++tries) job = own_job();
      if (job) answer = ask_job(*job, 60s).value_or("");
      has_asked = true;
    });
    while (!has_asked) endpoint.poll({});
    EXPECT_NE(answer.find(R"("bits":"0xabc")"), std::string::npos) << answer;
  }
  EXPECT_FALSE(own_job());
}

}  // namespace
}  // namespace weft::status
