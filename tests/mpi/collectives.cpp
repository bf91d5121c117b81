// Collectives, which the MPI library builds from point-to-point messages, and MPI_Bcast.

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::mpi_test {
namespace {

void broadcasts_reach_all_from_every_root(const Job& job) {
  for (const std::size_t size : {0, 8, 1024, 9000, 300'000}) {
    for (int root = 0; root < job.size; ++root) {
      Payload buffer(job.capped(size), root % 4);
      if (job.rank == root) buffer.fill(size + root);
      MPI_Bcast(buffer.data(), buffer.count(), MPI_BYTE, root, MPI_COMM_WORLD);
      buffer.check(size + root);
    }
  }
}

void reductions_sum_over_all_ranks(const Job& job) {
  for (const int count : {1, 1000, 50'000}) {
    std::vector<int> sums = ascending(count, job.rank);
    MPI_Allreduce(MPI_IN_PLACE, sums.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; ++i) {
      expect_equal(sums[i], job.size * i + job.size * job.last() / 2, "a sum");
    }
  }
}

void a_transpose_overlaps_other_traffic(const Job& job) {
  for (const int block : {1, 6000}) {
    const int count = block * job.size;
    const std::vector<int> outgoing = ascending(count, job.rank * count);
    std::vector<int> incoming(count, untouched);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ialltoall(outgoing.data(), block, MPI_INT, incoming.data(), block, MPI_INT, MPI_COMM_WORLD,
                  &request);
    exchange(30'000, job.next(), job.previous(), block);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; ++i) {
      expect_equal(incoming[i], i / block * count + job.rank * block + i % block, "an element");
    }
  }
}

}  // namespace

Cases collective_cases() {
  return {
      {"collectives", "broadcasts reach all from every root", broadcasts_reach_all_from_every_root},
      {"collectives", "reductions sum over all ranks", reductions_sum_over_all_ranks},
      {"collectives", "a transpose overlaps other traffic", a_transpose_overlaps_other_traffic},
  };
}

}  // namespace weft::mpi_test
