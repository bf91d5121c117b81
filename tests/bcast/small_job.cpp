// Five checked broadcasts, while a receive is posted that would take any stray message.
//
//   bcast_job-<mpi> [WRAPPER...]
//
// With a wrapper, such as `env`, one more process is spawned through it and takes part.
#include <mpi.h>

#include <cstdio>
#include <vector>

namespace {

constexpr int broadcasts = 5;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "WRONG: %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void broadcast_and_check(MPI_Comm all) {
  int rank = 0;
  MPI_Comm_rank(all, &rank);
  std::vector<int> stray(1024);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(stray.data(), 1024, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, all, &request);
  for (int round = 1; round <= broadcasts; ++round) {
    const std::vector<int> sent(16, 1000 + round);
    std::vector<int> values = rank == 0 ? sent : std::vector<int>(16);
    MPI_Bcast(values.data(), 16, MPI_INT, 0, all);
    require(values == sent, "a broadcast gave other data");
  }
  MPI_Barrier(all);
  MPI_Status status;
  MPI_Send(nullptr, 0, MPI_INT, rank, 7, all);
  MPI_Wait(&request, &status);
  require(status.MPI_SOURCE == rank && status.MPI_TAG == 7, "a stray message came");
  std::printf("rank %d has the right data\n", rank);
}

void report_node() {
  MPI_Comm node = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(node, &size);
  MPI_Comm_free(&node);
  std::printf("rank %d shares memory with %d\n", rank, size);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int run_job(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm others = MPI_COMM_NULL;
  MPI_Comm_get_parent(&others);
  const bool is_child = others != MPI_COMM_NULL;
  if (argc > 1) {
    std::vector<char*> arguments(argv + 2, argv + argc);
    arguments.insert(arguments.end(), {argv[0], nullptr});
    MPI_Comm_spawn(argv[1], arguments.data(), 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                   MPI_ERRCODES_IGNORE);
  }
  if (others == MPI_COMM_NULL) {
    report_node();
    broadcast_and_check(MPI_COMM_WORLD);
  } else {
    MPI_Comm all = MPI_COMM_NULL;
    MPI_Intercomm_merge(others, is_child ? 1 : 0, &all);
    broadcast_and_check(all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
  }
  return MPI_Finalize();
}

int main(int argc, char** argv) { return run_job(argc, argv); }
