// The ranks of `weft survey`, which know nothing of Weft.
//
//   weft-survey-<mpi> check | time SECONDS
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

using Words = std::vector<std::uint64_t>;

int rank = 0;
int ranks = 0;

Words pattern(int count, std::uint64_t key) {
  Words words(count);
  for (int i = 0; i < count; ++i)
    words[i] = (key << 32 | static_cast<unsigned>(i)) * 0x9e3779b97f4a7c15;
  return words;
}

void require(bool holds, const char* what, int count, int peer) {
  if (holds) return;
  std::fprintf(stderr, "WRONG DATA on rank %d: %s of %d bytes, with rank %d\n", rank, what,
               8 * count, peer);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

/// Each size goes several times, since a peer gets its connection only once it is busy.
void check_messages(int to, int from) {
  for (int count = 1; count <= 1 << 21; count = 2 * count + 1) {
    for (int round = 0; round < (count < 1 << 16 ? 8 : 2); ++round) {
      const Words sent = pattern(count, rank + round + count);
      Words received(count);
      MPI_Sendrecv(sent.data(), count, MPI_UINT64_T, to, 0, received.data(), count, MPI_UINT64_T,
                   from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      require(received == pattern(count, from + round + count), "a message", count, from);
    }
  }
}

void check_windows(int to, int from) {
  Words memory(1 << 18);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(memory.data(), static_cast<MPI_Aint>(8 * memory.size()), 8, MPI_INFO_NULL,
                 MPI_COMM_WORLD, &window);
  for (int count = 1; count <= 1 << 18; count *= 8) {
    const Words sent = pattern(count, rank + count);
    Words fetched(count);
    MPI_Win_fence(0, window);
    MPI_Put(sent.data(), count, MPI_UINT64_T, to, 0, count, MPI_UINT64_T, window);
    MPI_Win_fence(0, window);
    MPI_Get(fetched.data(), count, MPI_UINT64_T, to, 0, count, MPI_UINT64_T, window);
    MPI_Win_fence(0, window);
    require(Words(memory.begin(), memory.begin() + count) == pattern(count, from + count), "a put",
            count, from);
    require(fetched == sent, "a get", count, to);
  }
  MPI_Win_free(&window);
}

void check_collectives() {
  for (int round = 0; round < 200; ++round) {
    const int count = 1 << round % 13;
    const int root = round % ranks;
    Words words = rank == root ? pattern(count, round) : Words(count);
    MPI_Bcast(words.data(), count, MPI_UINT64_T, root, MPI_COMM_WORLD);
    require(words == pattern(count, round), "a broadcast", count, root);
    Words sums(count);
    MPI_Allreduce(words.data(), sums.data(), count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (std::uint64_t& word : words) word *= ranks;
    require(sums == words, "an allreduce", count, 0);
    const Words all = pattern(count * ranks, round);
    Words gathered(all.size());
    MPI_Allgather(&all[rank * count], count, MPI_UINT64_T, gathered.data(), count, MPI_UINT64_T,
                  MPI_COMM_WORLD);
    require(gathered == all, "an allgather", count, 0);
  }
}

void check_all() {
  for (int distance = 1; distance < ranks; distance = 2 * distance + 1) {
    check_messages((rank + distance) % ranks, (rank + ranks - distance) % ranks);
  }
  check_windows((rank + 1) % ranks, (rank + ranks - 1) % ranks);
  check_collectives();
  if (rank == 0) std::printf("all data was right, on %d ranks\n", ranks);
}

/// Seconds for `window` messages from the first rank to the last, and an answer of `answer` bytes:
/// the median of nine batches.
double time_exchange(int size, int window, int answer, double seconds) {
  std::vector<char> buffer(static_cast<std::size_t>(size) * window, 1);
  std::vector<MPI_Request> requests(window);
  const int last = ranks - 1;
  const auto batch = [&](int rounds) {
    const double start = MPI_Wtime();
    for (int round = 0; round < rounds && (rank == 0 || rank == last); ++round) {
      for (int i = 0; i < window; ++i) {
        char* place = &buffer[static_cast<std::size_t>(i) * size];
        rank == 0 ? MPI_Isend(place, size, MPI_BYTE, last, 0, MPI_COMM_WORLD, &requests[i])
                  : MPI_Irecv(place, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
      }
      MPI_Waitall(window, requests.data(), MPI_STATUSES_IGNORE);
      rank == 0
          ? MPI_Recv(buffer.data(), answer, MPI_BYTE, last, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
          : MPI_Send(buffer.data(), answer, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
    double each = (MPI_Wtime() - start) / rounds;
    MPI_Bcast(&each, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return each;
  };
  std::array<double, 9> times{};
  batch(std::max(1, 32 / window));
  const int rounds = static_cast<int>(std::clamp(seconds / times.size() / batch(2), 1.0, 1e6));
  for (double& time : times) time = batch(rounds);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_all(double seconds) {
  const auto print = [](double value, const char* name, int size) {
    if (rank == 0) std::printf("figure %.4g %s of %d bytes\n", value, name, size);
  };
  for (const int size : {8, 1 << 10, 16 << 10, 1 << 20})
    print(time_exchange(size, 1, size, seconds) / 2 * 1e6, "latency in us", size);
  print(64 / time_exchange(8, 64, 0, seconds) / 1e6, "million messages a second", 8);
  for (const int size : {4 << 10, 64 << 10, 1 << 20})
    print(16.0 * size / time_exchange(size, 16, 0, seconds) / 1e9, "GB/s in messages", size);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks < 2) {
    std::fputs("a survey needs two ranks or more\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  argc > 2 && std::string_view(argv[1]) == "time" ? time_all(std::atof(argv[2])) : check_all();
  return MPI_Finalize();
}
