// What Open MPI's mtl route gets wrong with any provider; docs/provider-routes.md has the versions.
// Each is a group of its own, so that a job can leave out the ones that its route fails.

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::mpi_test {
namespace {

void a_persistent_send_honours_the_lower_bound(const Job& job) {
  constexpr int count = 8;
  constexpr int skipped = 4;
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_indexed(1, &count, &skipped, MPI_INT, &made);
  const Datatype shifted(made);
  const std::vector<int> outgoing = ascending(skipped + count, 0);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Send_init(outgoing.data(), 1, shifted.get(), job.next(), 0, MPI_COMM_WORLD, &request);
  MPI_Start(&request);
  std::vector<int> incoming(count, untouched);
  MPI_Recv(incoming.data(), count, MPI_INT, job.previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
  expect_strided(incoming, 1, skipped);
}

void receive_by_matched_probe(void* buffer, int count, MPI_Datatype type, int from) {
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Mprobe(from, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(buffer, count, type, &message, MPI_STATUS_IGNORE);
}

void a_matched_receive_completes_a_synchronous_send(const Job& job) {
  Payload buffer(100);
  if (job.rank == 0) {
    MPI_Ssend(buffer.fill(1).data(), buffer.count(), MPI_BYTE, job.last(), 0, MPI_COMM_WORLD);
  } else if (job.rank == job.last()) {
    receive_by_matched_probe(buffer.data(), buffer.count(), MPI_BYTE, 0);
    buffer.check(1);
  }
}

void a_cancelled_receive_takes_no_message(const Job& job) {
  for (std::uint64_t round = 0; round < 10; ++round) {
    Payload unused(64);
    MPI_Request request = unused.start_receive(round % 2 == 0 ? MPI_ANY_SOURCE : job.previous(), 6);
    MPI_Cancel(&request);
    MPI_Status status;
    MPI_Wait(&request, &status);
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    expect(cancelled != 0, "the receive is cancelled");
    MPI_Barrier(MPI_COMM_WORLD);
    exchange(64, job.next(), job.previous(), round, 6);
    unused.check(0, 0);
  }
}

void a_matched_receive_fills_a_strided_type(const Job& job) {
  constexpr int count = 50;
  const std::vector<int> outgoing = ascending(count, job.rank);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(outgoing.data(), count, MPI_INT, job.next(), 0, MPI_COMM_WORLD, &request);
  std::vector<int> incoming(2 * count, untouched);
  receive_by_matched_probe(incoming.data(), 1, strided(count, 2).get(), job.previous());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect_strided(incoming, 2, job.previous());
}

}  // namespace

Cases runtime_fault_cases() {
  return {
      {"lower-bound", "a persistent send honours it", a_persistent_send_honours_the_lower_bound},
      {"ssend-mrecv", "the send completes", a_matched_receive_completes_a_synchronous_send},
      {"cancel", "a cancelled receive takes no message", a_cancelled_receive_takes_no_message},
      {"strided-mrecv", "the data is delivered", a_matched_receive_fills_a_strided_type},
  };
}

}  // namespace weft::mpi_test
