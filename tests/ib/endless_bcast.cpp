// Checked broadcasts from rotating roots, and the other collectives, until a file exists.
//
// Usage: endless_bcast FILE
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "tests/mpi/payload.hpp"

int main(int argc, char** argv) {
  using namespace weft::mpi_test;
  constexpr std::array<std::size_t, 7> sizes = {1, 1024, 1996, 1997, 4044, 4045, 20'001};
  constexpr std::size_t most_rounds = 100'000;
  constexpr int block = 100;
  MPI_Init(&argc, &argv);
  expect(argc == 2, "the one argument names a file");
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  std::size_t round = 0;
  for (int ends = 0; ends == 0; ++round) {
    expect(round < most_rounds, "the file appears");
    const int root = static_cast<int>(round % ranks);
    Payload payload(sizes[round % sizes.size()]);
    if (rank == root) payload.fill(round);
    MPI_Bcast(payload.data(), payload.count(), MPI_BYTE, root, MPI_COMM_WORLD);
    payload.check(round);
    ends = round >= sizes.size() * ranks && ::access(argv[1], F_OK) == 0 ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &ends, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    std::vector<int> all(block * ranks);
    std::fill_n(&all[block * rank], block, rank + 1);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, all.data(), block, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < block * ranks; ++i)
      expect_equal(all[i], i / block + 1, "a gathered number");
    MPI_Barrier(MPI_COMM_WORLD);
    ::usleep(10'000);  // The subnet manager needs the processors too.
  }
  if (rank == 0) std::printf("%zu rounds had the right data\n", round);
  return MPI_Finalize();
}
