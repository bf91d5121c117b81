// Has callgrind count rank 0's instructions in one kind of MPI call, for messages of 8 bytes:
//
//   count_calls-<mpi> Send|Recv|Isend|Irecv CALLS
//
// Each receive comes before its message is taken from the ring, and nothing waits while it counts.

#include <mpi.h>
#include <sched.h>
#include <valgrind/callgrind.h>

#include <array>
#include <cstdint>
#include <string>

namespace {

constexpr int window = 8;
constexpr int warm_up_calls = 800;

template <typename Call>
void count_if(bool counted, Call call) {
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  call();
  if (counted) CALLGRIND_TOGGLE_COLLECT;
}

// Rank 1 raises this once it has answered. Any MPI call would take the answer from the ring, and so
// would Weft's service thread if this slept.
volatile int* answers = nullptr;

// Rank 1 answers each message of rank 0.
void ask(const std::string& counted) {
  std::array<std::uint64_t, window> words{};
  std::array<MPI_Request, 2 * window> requests{};
  const bool blocks = counted == "Send" || counted == "Recv";
  for (int i = 0; i < window; ++i) {
    static const std::uint64_t word = 0;
    if (blocks) {
      *answers = 0;
      count_if(counted == "Send", [&] { MPI_Send(&word, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD); });
      while (*answers == 0) ::sched_yield();
      count_if(counted == "Recv",
               [&] { MPI_Recv(&words[i], 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); });
      continue;
    }
    count_if(counted == "Irecv",
             [&] { MPI_Irecv(&words[i], 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[2 * i]); });
    count_if(counted == "Isend",
             [&] { MPI_Isend(&word, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[2 * i + 1]); });
  }
  if (!blocks) MPI_Waitall(2 * window, requests.data(), MPI_STATUSES_IGNORE);
}

void answer() {
  for (std::uint64_t word = 0, i = 0; i < window; ++i) {
    MPI_Recv(&word, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&word, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    *answers = 1;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win shared = MPI_WIN_NULL;
  void* flag = nullptr;
  MPI_Aint size = 0;
  int unit = 0;
  MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &flag, &shared);
  MPI_Win_shared_query(shared, 0, &size, &unit, &flag);
  answers = static_cast<int*>(flag);
  for (int call = -warm_up_calls; call < std::stoi(argv[2]); call += window) {
    rank == 0 ? ask(call < 0 ? "nothing" : argv[1]) : answer();
  }
  MPI_Win_free(&shared);
  MPI_Finalize();
}
