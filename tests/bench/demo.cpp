// The job that tools/demo runs: a data check, then latency and bandwidth.

#include <mpi.h>

#include <cstdio>

#include "tests/bench/measure.hpp"
#include "tests/mpi/payload.hpp"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  for (std::size_t bytes = 0; bytes <= (16 << 20); bytes = bytes == 0 ? 1 : bytes * 4) {
    for (int step = 1; step < size; ++step) {
      weft::mpi_test::exchange(bytes, (rank + step) % size, (rank + size - step) % size, bytes);
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);

  const weft::bench::Pair pair(0.4);
  const double latency = pair.latency(8);
  const double bandwidth = pair.bandwidth(1 << 20);
  weft::bench::rest_until_all_arrive();
  if (rank == 0) {
    std::printf("data check  passed: 0 B to 16 MiB between all %d ranks\n", size);
    std::printf("latency     %.2f us for 8 B, rank 0 to rank %d\n", latency, size - 1);
    std::printf("bandwidth   %.0f MB/s for 1 MiB, rank 0 to rank %d\n", bandwidth / 1e6, size - 1);
  }
  MPI_Finalize();
}
