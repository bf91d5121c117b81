// An all-to-all exchange with checked data, for other people's transports on the software fabric.
// Usage: exchange LARGEST_SIZE
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

unsigned char expected_byte(int from, int to, std::size_t offset) {
  return static_cast<unsigned char>(from * 31 + to * 7 + offset + offset / 251);
}

bool exchange(int rank, int ranks, std::size_t size) {
  std::vector<unsigned char> sent(size * ranks);
  std::vector<unsigned char> received(size * ranks);
  std::vector<MPI_Request> requests(2 * ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    for (std::size_t offset = 0; offset < size; ++offset) {
      sent[peer * size + offset] = expected_byte(rank, peer, offset);
    }
    MPI_Irecv(&received[peer * size], size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer]);
    MPI_Isend(&sent[peer * size], size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[ranks + peer]);
  }
  std::vector<MPI_Status> statuses(requests.size());
  MPI_Waitall(2 * ranks, requests.data(), statuses.data());
  for (std::size_t index = 0; index < received.size(); ++index) {
    if (received[index] != expected_byte(index / size, rank, index % size)) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::size_t largest = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 1;
  for (std::size_t size = 1; size <= largest; size = size * 3 + 1) {
    for (int round = 0; round < (size < 4096 ? 20 : 2); ++round) {
      if (exchange(rank, ranks, size)) continue;
      std::fprintf(stderr, "rank %d got wrong data at %zu bytes\n", rank, size);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
  MPI_Finalize();
}
