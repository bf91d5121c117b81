// A job with one thing wrong, for `weft status` and `weft report`.
//
//   troubled_job-<mpi> TROUBLE [COMMAND]
//
// Each rank writes its process id to the file pid<rank>. Rank 0 then runs COMMAND.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

const Clock::time_point birth = Clock::now();
int rank = 0;
int ranks = 0;

void receive(int from, int tag) {
  MPI_Recv(nullptr, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/// Polls as slowly as MPICH does on some hosts.
void receive_by_testing(int from, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(nullptr, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD, &request);
  for (int done = 0; done == 0;) {
    const auto next = Clock::now() + std::chrono::nanoseconds(1500);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    while (Clock::now() < next) continue;
  }
}

/// A sum and an exchange in a ring, until the file `end` exists. A late rank comes to each after
/// 20 ms at least. However busy the machine is, it has by then slept for four fifths of its life.
void work(bool has_late_rank) {
  Clock::duration slept{};
  for (int ends = 0; ends == 0;) {
    if (has_late_rank && rank == 2) {
      const auto awake = Clock::now() - birth - slept;
      const auto nap = std::max<Clock::duration>(std::chrono::milliseconds(20), 4 * awake - slept);
      std::this_thread::sleep_for(nap);
      slept += nap;
    }
    MPI_Sendrecv(nullptr, 0, MPI_BYTE, (rank + 1) % ranks, 0, nullptr, 0, MPI_BYTE,
                 (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ends = rank == 0 && ::access("end", F_OK) == 0 ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &ends, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
}

void make_trouble(const std::string& trouble) {
  if (trouble == "tag" && rank == 1) receive_by_testing(3, 7);
  if (trouble == "tag" && rank == 3) MPI_Send(nullptr, 0, MPI_BYTE, 1, 8, MPI_COMM_WORLD);
  if (trouble == "cycle" && rank != 0) receive(1 + rank % (ranks - 1), 0);
  if (trouble == "pair" && (rank == 1 || rank == ranks - 1)) receive(ranks - rank, 0);
  if (trouble == "cycle" || trouble == "pair") ::pause();
  if (trouble == "collective" && rank == 2) ::pause();
  if (trouble == "collective") MPI_Barrier(MPI_COMM_WORLD);
  if (trouble == "none" || trouble == "slow") work(trouble == "slow");
  if (trouble == "abort" && rank == 0) MPI_Abort(MPI_COMM_WORLD, 3);
  if (trouble == "abort") receive(0, 0);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr unsigned longest_life = 500;
  ::alarm(longest_life);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  // So many that a team forms.
  for (int call = 0; call < 70 && ranks < 10; ++call) MPI_Barrier(MPI_COMM_WORLD);
  std::ofstream("pid" + std::to_string(rank)) << ::getpid() << '\n';
  if (argc > 2 && rank == 0 && std::system(argv[2]) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  make_trouble(argv[1]);
  return MPI_Finalize();
}
