// Times MPI_Bcast beside the host MPI's own broadcast, in one job and in alternating batches.
//
//   bcast_bench-<mpi> [SECONDS for each figure]
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/mpi/host_symbols.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::bench {
namespace {

constexpr std::array<std::size_t, 8> bcast_sizes = {8,        64,        1 << 10, 8 << 10,
                                                    64 << 10, 256 << 10, 1 << 20, 4 << 20};
constexpr int batches = 5;

using Broadcast = decltype(&MPI_Bcast);

/// Weft's library takes the place of PMPI_Bcast too, so the host's is sought in the host alone.
const std::array<Broadcast, 2> contenders = {
    MPI_Bcast, reinterpret_cast<Broadcast>(mpi_test::from_the_mpi("PMPI_Bcast"))};

/// Seconds for one broadcast. When roots take turns, each must wait for the one before it.
double time_batch(Broadcast broadcast, std::size_t size, int count, bool rotating) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  mpi_test::Payload payload(size);
  if (rank == 0) payload.fill(size);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < count; ++i) {
    broadcast(payload.data(), payload.count(), MPI_BYTE, rotating ? i % ranks : 0, MPI_COMM_WORLD);
  }
  double seconds = (MPI_Wtime() - start) / count;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  payload.check(size);
  return seconds;
}

/// Each contender's median batch, in microseconds.
std::array<double, 2> compare(std::size_t size, bool rotating, double seconds) {
  double slower = 0;
  for (const Broadcast broadcast : contenders) {
    slower = std::max(slower, time_batch(broadcast, size, 4, rotating));
  }
  const int count = static_cast<int>(std::clamp(seconds / batches / slower, 4.0, 1e5));
  std::array<std::vector<double>, 2> times;
  for (int batch = 0; batch < 2 * batches; ++batch) {
    times[batch % 2].push_back(1e6 * time_batch(contenders[batch % 2], size, count, rotating));
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  return {times[0][batches / 2], times[1][batches / 2]};
}

void print_table(double seconds) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // Groups and connections are made before the clock runs.
  for (const Broadcast broadcast : contenders) time_batch(broadcast, 8, 100, true);
  if (rank == 0) {
    std::printf(
        "Microseconds for one broadcast\n\n"
        "| Bytes | Roots in turn: Weft | host | One root: Weft | host |\n"
        "|--:|--:|--:|--:|--:|\n");
  }
  for (const std::size_t size : bcast_sizes) {
    const auto in_turn = compare(size, true, seconds);
    const auto one_root = compare(size, false, seconds);
    if (rank != 0) continue;
    std::printf("| %zu | %.1f | %.1f | %.1f | %.1f |\n", size, in_turn[0], in_turn[1], one_root[0],
                one_root[1]);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  weft::bench::print_table(argc > 1 ? std::strtod(argv[1], nullptr) : 0.25);
  return MPI_Finalize();
}
