#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tests/faults/talker.hpp"
#include "tests/soft_control.hpp"

// A test is a function that every process of a job runs. Each job has a software fabric of its
// own, and a test's jobs, one for each set of lanes, run side by side.
//
// WEFT_TEST_LANES='rc ud,rc' runs only those jobs. WEFT_TEST_ON_HOST=1 uses the host's device.
namespace weft::faults {

using test::fabric_counter;
using test::soft_control;

using LaneLists = std::vector<std::string>;

inline constexpr const char* default_lanes = "shm,ud,rc";
inline const LaneLists every_lane = {"shm", "ud", "rc", "xrc", default_lanes};
inline const LaneLists network_lanes = {"ud", "rc", "xrc", default_lanes};
inline const LaneLists connected_lanes = {"rc", "xrc", default_lanes};

/// Where a job's processes meet, in shared memory.
struct Board {
  struct Seat {
    std::atomic<pid_t> process;
    std::atomic<std::uint32_t> barriers;
    std::atomic<bool> doomed;  ///< Its death is part of the test.
    std::atomic<bool> gone;
    std::atomic<bool> stopped;
    /// If not 0, the supervisor sends this signal after a few milliseconds.
    std::atomic<int> wanted_signal;
    Address address;
  };
  std::array<Seat, 32> seats;
};

/// One process of a job. Rank n is PeerId n everywhere.
///
/// With `shm` alone all ranks share a node. With shm and other lanes, even ranks are on node 0
/// and odd ones on node 1. Otherwise rank 0 is on node 0 and the rest on node 1.
class Process : public Talker {
 public:
  Process(Board& board, PeerId own_rank, PeerId job_size, std::string own_lanes);

  const PeerId rank;
  const PeerId size;
  const std::string lanes;

  int node_of(PeerId other) const;
  Board::Seat& seat(PeerId other) { return board_.seats.at(other); }

  /// All ranks open a new endpoint with their `settings` and learn each other's addresses.
  void join();
  /// The same, and ranks 0 and 1 then talk until they are on their final lane.
  void join_pair();
  /// Polls until all ranks that still exist have come this far.
  void barrier();
  /// Rank 0 runs `weft soft-control ARGUMENTS` between two barriers.
  void all_see(const std::string& arguments);

  /// These return once the signal has taken effect.
  void kill(PeerId victim);
  void stop(PeerId victim);
  void resume(PeerId victim);

  /// Checks that `request` fails because of `peer`, and that the endpoint and the log name that
  /// peer and give all of `texts`.
  void expect_failure(Request& request, PeerId peer, std::initializer_list<std::string_view> texts);

 private:
  Board& board_;
};

struct Job {
  LaneLists lanes = every_lane;
  PeerId ranks = 2;
  std::string fabric = {};  ///< Options of `weft soft`.
};

/// Call this once in a test. Verbs objects that outlive their endpoint fail the test too.
void run(const Job& job, const std::function<void(Process&)>& body);

/// All others send `count` messages each to rank 0 as fast as they can. It stays away at first.
void flood_rank_0(Process& me, std::size_t count, std::size_t size);

bool on_host_device();
std::size_t heap_in_use();

/// What the job's processes have written to standard error.
std::string job_log();
std::size_t times_logged(std::string_view text);
void expect_mentions(const std::string& text, std::initializer_list<std::string_view> parts);
/// Checks that exactly one line of the log has the first of `parts`, and that it has the others.
void expect_one_notice(std::initializer_list<std::string_view> parts);

}  // namespace weft::faults
