// The ranks of `weft tune`. They time each collective on Weft and on the MPI's own, in turn.
//
//   weft-timer-<mpi> SECONDS [SETTINGS-FILE]
//
// A communicator turns to Weft after BCAST_MIN_CALLS calls. So Weft is timed on one that has had
// them, and the MPI on new ones that never get that far.
#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "tools/weft/tune/thresholds.hpp"
#include "weft/broadcast.hpp"

namespace weft::tool {
namespace {

constexpr std::size_t longest = 4 << 20;
constexpr int batches = 9;
constexpr int most_calls = 1000;

class Timer {
 public:
  explicit Timer(double seconds)
      : seconds_(seconds), input_(longest / sizeof(double), 1.0), result_(input_.size()) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    for (std::uint32_t call = 0; call < process_settings()->bcast_min_calls; ++call)
      MPI_Barrier(MPI_COMM_WORLD);
  }

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  /// Each one's median batch.
  Timing compare(Pattern pattern, std::size_t size) {
    const double slower = std::max(on_weft(pattern, size, 2), on_host(pattern, size, 2));
    // Long calls count for more.
    const double limit = most_calls / (1 + static_cast<double>(size) / (256 * 1024));
    const int calls = static_cast<int>(std::clamp(seconds_ / (2 * batches) / slower, 2.0, limit));
    std::array<double, batches> weft{};
    std::array<double, batches> host{};
    for (int batch = 0; batch < batches; ++batch) {
      weft[batch] = on_weft(pattern, size, calls);
      host[batch] = on_host(pattern, size, calls);
    }
    std::ranges::sort(weft);
    std::ranges::sort(host);
    return {pattern, size, weft[batches / 2], host[batches / 2]};
  }

 private:
  double on_weft(Pattern pattern, std::size_t size, int calls) {
    return time(MPI_COMM_WORLD, pattern, size, calls);
  }

  double on_host(Pattern pattern, std::size_t size, int calls) {
    MPI_Comm fresh = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &fresh);
    const double seconds = time(fresh, pattern, size, calls);
    MPI_Comm_free(&fresh);
    return seconds;
  }

  /// Seconds for one call, on the slowest rank.
  double time(MPI_Comm communicator, Pattern pattern, std::size_t size, int calls) {
    call(communicator, pattern, size, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int turn = 0; turn < calls; ++turn) call(communicator, pattern, size, turn);
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  }

  void call(MPI_Comm communicator, Pattern pattern, std::size_t size, int turn) {
    const int bytes = static_cast<int>(size);
    if (pattern == Pattern::barrier) {
      MPI_Barrier(communicator);
    } else if (pattern == Pattern::allreduce) {
      MPI_Allreduce(input_.data(), result_.data(), bytes / 8, MPI_DOUBLE, MPI_SUM, communicator);
    } else if (pattern == Pattern::allgather) {
      MPI_Allgather(input_.data(), bytes / ranks_, MPI_BYTE, result_.data(), bytes / ranks_,
                    MPI_BYTE, communicator);
    } else {
      MPI_Bcast(result_.data(), bytes, MPI_BYTE,
                pattern == Pattern::roots_in_turn ? turn % ranks_ : 0, communicator);
    }
  }

  double seconds_;
  int rank_ = 0;
  int ranks_ = 0;
  std::vector<double> input_;
  std::vector<double> result_;
};

std::vector<Timing> time_all(Timer& timer) {
  const std::map<Pattern, const char*> names = {
      {Pattern::barrier, "barrier"},
      {Pattern::roots_in_turn, "broadcast, roots in turn"},
      {Pattern::one_root, "broadcast, one root"},
      {Pattern::allreduce, "allreduce"},
      {Pattern::allgather, "allgather"}};
  if (timer.rank() == 0)
    fmt::print(
        "| Collective | Bytes | Weft, us | The MPI's own, us | Ratio |\n|---|--:|--:|--:|--:|\n");
  std::vector<Timing> timings;
  for (const auto& [pattern, name] : names) {
    for (std::size_t size = pattern == Pattern::barrier ? 0 : 8; size <= longest;
         size *= size < 512 ? 8 : 2) {
      if (pattern == Pattern::allgather && std::cmp_less(size, timer.ranks())) continue;
      const Timing& timing = timings.emplace_back(timer.compare(pattern, size));
      if (timer.rank() == 0) {
        fmt::print("| {} | {} | {:.2f} | {:.2f} | {:.2f} |\n", name, size, timing.weft * 1e6,
                   timing.host * 1e6, timing.weft / timing.host);
        std::fflush(stdout);
      }
      if (size == 0) break;
    }
  }
  return timings;
}

int count_nodes(int ranks) {
  std::vector<std::uint64_t> nodes(ranks);
  const std::uint64_t own = broadcast_node(*process_settings());
  MPI_Allgather(&own, 1, MPI_UINT64_T, nodes.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
  std::ranges::sort(nodes);
  return static_cast<int>(std::unique(nodes.begin(), nodes.end()) - nodes.begin());
}

int run_timer(double seconds, const char* file) {
  Timer timer(seconds);
  const int nodes = count_nodes(timer.ranks());
  if (file != nullptr && nodes < 3) {
    if (timer.rank() == 0) {
      fmt::print(stderr,
                 "weft: error: the thresholds are for multicast, which needs ranks on 3 nodes or "
                 "more, not {}\n",
                 nodes);
    }
    return 1;
  }
  const std::vector<Timing> timings = time_all(timer);
  if (file == nullptr || timer.rank() != 0) return 0;
  const std::string settings = settings_for(timings, timer.ranks(), nodes);
  fmt::print("\n{}\n", settings);
  if (std::ofstream(file) << settings << std::flush) return 0;
  fmt::print(stderr, "weft: error: cannot write {}; copy the settings above\n", file);
  return 1;
}

}  // namespace
}  // namespace weft::tool

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool is_usable = argc > 1 && weft::process_settings();
  const int status = is_usable ? weft::tool::run_timer(std::atof(argv[1]), argv[2]) : 2;
  MPI_Finalize();
  return status;
}
