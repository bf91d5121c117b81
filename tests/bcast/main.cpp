// Data-checked collectives, in a program that knows nothing of Weft. One job does many things, in
// the order of its arguments:
//
//   bcast_cases-<mpi> [CASE | rounds=N | folder=DIR | run=COMMAND]...
//
// Rank 0 runs COMMAND, between two barriers, to disturb the fabric.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/bcast/cases.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::bcast_test {

void checked_broadcast(std::size_t size, int root, std::uint64_t key, MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  mpi_test::Payload payload(size, key % 8);
  if (rank == root) payload.fill(key);
  mpi_test::expect_equal(MPI_Bcast(payload.data(), payload.count(), MPI_BYTE, root, comm),
                         MPI_SUCCESS, "MPI_Bcast's result");
  payload.check(key);
}

namespace {

void obey(const std::string& word, Job& job) {
  const std::string value = word.substr(word.find('=') + 1);
  if (word.starts_with("rounds=")) {
    job.rounds = std::stoul(value);
  } else if (word.starts_with("folder=")) {
    job.folder = value;
  } else if (word.starts_with("run=")) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (job.rank == 0) mpi_test::expect(std::system(value.c_str()) == 0, "the command succeeds");
    MPI_Barrier(MPI_COMM_WORLD);
  } else {
    Cases cases = traffic_cases();
    cases.merge(semantics_cases());
    cases.merge(collective_cases());
    mpi_test::expect(cases.contains(word), "every argument names a case");
    cases[word](job);
  }
}

int run_words(const std::vector<std::string>& words) {
  const int wanted =
      std::ranges::count(words, "threads") > 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, wanted, &provided);
  mpi_test::expect(provided >= wanted, "the thread level is granted");
  Job job;
  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  for (const std::string& word : words) {
    const double start = MPI_Wtime();
    obey(word, job);
    if (job.rank == 0) std::printf("%6.2f s  %s\n", MPI_Wtime() - start, word.c_str());
    std::fflush(stdout);
  }
  return MPI_Finalize();
}

}  // namespace
}  // namespace weft::bcast_test

int main(int argc, char** argv) { return weft::bcast_test::run_words({argv + 1, argv + argc}); }
