// MPI_THREAD_MULTIPLE. Naming this group first makes the threads race to first contact.

#include <array>
#include <thread>

#include "tests/mpi/job.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

constexpr int thread_count = 3;

template <typename Work>
void on_threads(Work work) {
  std::array<std::thread, thread_count> threads;
  for (int i = 0; i < thread_count; ++i) threads.at(i) = std::thread(work, i);
  for (std::thread& thread : threads) thread.join();
}

void threads_exchange_on_one_communicator(const Job& job) {
  on_threads([&](int thread) {
    for (std::size_t round = 0; round < job.rounds / 2; ++round) {
      const std::uint64_t key = key_of({job.seed, round, static_cast<std::uint64_t>(thread)});
      exchange(key % (round % 4 == 3 ? 100'000 : 500), job.next(), job.previous(), key, thread);
    }
  });
}

void threads_broadcast_on_their_own_communicators(const Job& job) {
  std::array<MPI_Comm, thread_count> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  on_threads([&](int thread) {
    for (int root = 0; root < job.size; ++root) {
      Payload buffer(3000);
      if (job.rank == root) buffer.fill(thread * job.size + root);
      MPI_Bcast(buffer.data(), buffer.count(), MPI_BYTE, root, comms.at(thread));
      buffer.check(thread * job.size + root);
    }
  });
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

}  // namespace

Cases thread_cases() {
  return {
      {"threads", "threads exchange on one communicator", threads_exchange_on_one_communicator},
      {"threads", "threads broadcast side by side", threads_broadcast_on_their_own_communicators},
  };
}

}  // namespace weft::mpi_test
