// The MPI benchmark that tests/bench/run drives:
//
//   mpi_bench-<mpi> [seconds:S] [placement:FILE] FIGURE[:N]...
//
// It prints one line for each figure: `figure NAME N VALUE`. Given an empty file that two ranks
// share, it adds whether their cores were `near` or `far`, or `moved` meanwhile.

#include <mpi.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tests/bench/measure.hpp"
#include "tests/bench/one_sided.hpp"
#include "tests/bench/placement.hpp"
#include "tests/bench/workloads.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::bench {
namespace {

int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

// Seconds for `rounds` checked exchanges with every other rank, of the sizes in turn.
double exchange_with_all(std::size_t rounds, std::size_t odd_size) {
  const int size = world_size();
  const int rank = world_rank();
  const double start = MPI_Wtime();
  for (std::size_t round = 0; round < rounds; ++round) {
    for (int step = 1; step < size; ++step) {
      mpi_test::exchange(round % 2 == 0 ? 8 : odd_size, (rank + step) % size,
                         (rank + size - step) % size, round);
    }
  }
  return MPI_Wtime() - start;
}

// Checked exchanges a second, of 8 B and 64 KiB in turn, for at least `seconds`.
double exchange_rate(double seconds) {
  const double start = MPI_Wtime();
  double elapsed = 0;
  double exchanges = 0;
  for (; elapsed < seconds; exchanges += 2) {
    exchange_with_all(2, 64 << 10);
    elapsed = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  }
  return exchanges / elapsed;
}

// Milliseconds of the longest checked exchange in the three seconds after rank 0 has started
// `command`, which breaks something.
double longest_pause(std::size_t size, const char* command) {
  mpi_test::expect(command != nullptr, "WEFT_BENCH_FAULT holds a command");
  exchange_with_all(100, size);
  std::FILE* const fault = world_rank() == 0 ? ::popen(command, "w") : nullptr;
  double longest = 0;
  for (double start = MPI_Wtime(), last = start, elapsed = 0; elapsed < 3;) {
    exchange_with_all(2, size);
    elapsed = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    const double now = MPI_Wtime();
    longest = std::max(longest, now - std::exchange(last, now));
  }
  mpi_test::expect(world_rank() != 0 || (fault != nullptr && ::pclose(fault) == 0),
                   "the command succeeds");
  return longest * 1e3;
}

// The ranks' mean proportional set size in MiB, which counts shared pages once in all.
double resident_mebibytes() {
  double kibibytes = 0;
  std::FILE* file = std::fopen("/proc/self/smaps_rollup", "r");
  mpi_test::expect(file != nullptr, "/proc/self/smaps_rollup is readable");
  for (char line[256]; std::fgets(line, sizeof line, file) != nullptr;) {
    if (std::strncmp(line, "Pss:", 4) == 0) kibibytes = std::stod(line + 4);
  }
  std::fclose(file);
  MPI_Allreduce(MPI_IN_PLACE, &kibibytes, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return kibibytes / 1024 / world_size();
}

// Microseconds of processor time, of all threads, for each second that a process sleeps.
double processor_time_asleep(unsigned seconds) {
  exchange_with_all(100, 1024);
  ::usleep(100'000);
  const std::clock_t start = std::clock();
  ::sleep(seconds);
  return static_cast<double>(std::clock() - start) * 1e6 / CLOCKS_PER_SEC / seconds;
}

// How often, in each second of exchanging messages, a process's other threads wake up.
double wake_ups_while_busy(unsigned seconds) {
  const auto wake_ups = [] {
    rusage all{};
    rusage own{};
    ::getrusage(RUSAGE_SELF, &all);
    ::getrusage(RUSAGE_THREAD, &own);
    return static_cast<double>(all.ru_nvcsw - own.ru_nvcsw);
  };
  Pair(0.2).latency(8);
  const double start = MPI_Wtime();
  const double before = wake_ups();
  Pair(seconds).latency(8);
  return (wake_ups() - before) / (MPI_Wtime() - start);
}

double measure(const std::string& figure, std::size_t number, double seconds) {
  const Pair pair(seconds);
  if (figure == "latency") return pair.latency(number);
  if (figure == "rate") return pair.rate(number) / 1e6;
  if (figure == "bandwidth") return pair.bandwidth(number) / 1e6;
  if (figure == "barrier") return pair.barrier();
  if (figure == "allreduce") return pair.allreduce(number);
  if (figure == "posted") return pair.latency_behind_posted(number);
  if (figure == "unexpected") return pair.latency_behind_unexpected(number);
  if (figure == "all-to-all") return exchange_with_all(number, 1024);
  if (figure == "asleep") return processor_time_asleep(number);
  if (figure == "awake") return wake_ups_while_busy(number);
  if (figure == "exchanges") return exchange_rate(seconds);
  if (figure == "pause") return longest_pause(number, std::getenv("WEFT_BENCH_FAULT"));
  if (const auto value = measure_workload(figure, number, seconds)) return *value;
  if (const auto time = measure_one_sided(figure, number, seconds)) return *time;
  mpi_test::expect(figure == "resident", "every argument names a figure");
  return resident_mebibytes();
}

void run_figures(int argc, char** argv) {
  double seconds = 0.2;
  std::optional<Placement> placement;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const std::string figure = word.substr(0, word.find(':'));
    const std::string number = figure == word ? "0" : word.substr(figure.size() + 1);
    if (figure == "seconds") {
      seconds = std::stod(number);
      continue;
    }
    if (figure == "placement") {
      placement.emplace(number);
      continue;
    }
    const bool was_near = placement && placement->is_near();
    const double value = measure(figure, std::stoull(number), seconds);
    const char* cores = "";
    if (placement) cores = was_near ? " near" : " far";
    if (placement && placement->is_near() != was_near) cores = " moved";
    if (world_rank() == 0) {
      std::printf("figure %s %s %g%s\n", figure.c_str(), number.c_str(), value, cores);
    }
    std::fflush(stdout);
    if (world_size() > 2) rest_until_all_arrive();
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  const bool has_threads = std::any_of(
      argv, argv + argc, [](std::string_view word) { return word.starts_with("threads:"); });
  int provided = 0;
  MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  weft::bench::run_figures(argc, argv);
  MPI_Finalize();
}
