// The lives of requests, and of what they refer to.

#include <algorithm>
#include <array>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::mpi_test {
namespace {

bool is_complete(MPI_Request request) {
  int complete = 0;
  MPI_Request_get_status(request, &complete, MPI_STATUS_IGNORE);
  return complete != 0;
}

void wait_for_both(std::vector<MPI_Request>& persistent) {
  std::array<MPI_Status, 2> statuses{};
  MPI_Waitall(2, persistent.data(), statuses.data());
}

void requests_may_be_freed_before_they_end(const Job& job) {
  for (const std::size_t size : {8, 5000, 200'000}) {
    Payload incoming(size);
    Payload outgoing = filled(size, size + job.rank);
    for (MPI_Request request :
         {incoming.start_receive(job.previous(), 1), outgoing.start_send(job.next(), 1)}) {
      MPI_Request_free(&request);
    }
    // Nothing else tells that they have ended.
    Payload expected = filled(size, size + job.previous());
    for (int found = 0; !std::equal(expected.data(), expected.data() + size, incoming.data());) {
      MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    incoming.check(size + job.previous());
  }
}

void a_type_and_a_communicator_may_be_freed_while_in_use(const Job& job) {
  constexpr int count = 30'000;
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
  std::vector<int> places = ascending(count, 0);
  for (int& place : places) place *= 2;
  std::swap(places[0], places[1]);  // So that it is no vector.
  std::vector<int> outgoing = ascending(count, job.rank);
  std::swap(outgoing[0], outgoing[1]);
  std::vector<int> incoming(2 * count, untouched);
  std::vector<MPI_Request> requests(2);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_indexed_block(count, 1, places.data(), MPI_INT, &type);
  MPI_Irecv(incoming.data(), 1, Datatype(type).get(), job.previous(), 0, communicator,
            &requests[0]);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Isend(outgoing.data(), count, MPI_INT, job.next(), 0, communicator, &requests[1]);
  MPI_Comm_free(&communicator);
  wait_all(requests);
  expect_strided(incoming, 2, job.previous());
}

void a_synchronous_send_outlasts_probes(const Job& job) {
  for (const std::size_t size : {0, 8, 3000, 20'000, 200'000}) {
    Payload outgoing = filled(size, size);
    Payload incoming(size);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Issend(outgoing.data(), outgoing.count(), MPI_BYTE, job.next(), 2, MPI_COMM_WORLD,
               &request);
    MPI_Probe(job.previous(), 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    exchange(8, job.previous(), job.next(), size);  // It would follow an early answer.
    expect(!is_complete(request), "a send that was only probed is not complete");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Request receive = MPI_REQUEST_NULL;
    MPI_Mprobe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(incoming.data(), incoming.count(), MPI_BYTE, &message, &receive);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    incoming.check(size);
  }
}

void persistent_requests_work_in_every_mode_with_gaps(const Job& job) {
  constexpr int count = 20'000;
  std::vector<char> attached(3 * (count * sizeof(int) + MPI_BSEND_OVERHEAD));
  MPI_Buffer_attach(attached.data(), static_cast<int>(attached.size()));
  for (const auto prepare : {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init}) {
    std::vector<int> outgoing(2 * count);
    std::vector<int> incoming(3 * count, untouched);
    std::vector<MPI_Request> requests(2);
    MPI_Recv_init(incoming.data(), 1, strided(count, 3).get(), MPI_ANY_SOURCE, 3, MPI_COMM_WORLD,
                  &requests[0]);
    prepare(outgoing.data(), 1, strided(count, 2).get(), job.next(), 3, MPI_COMM_WORLD,
            &requests[1]);
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < count; ++i) outgoing[2 * i] = round + job.rank + i;
      MPI_Start(&requests[0]);
      MPI_Barrier(MPI_COMM_WORLD);
      MPI_Start(&requests[1]);
      wait_for_both(requests);
      expect_strided(incoming, 3, round + job.previous());
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

void a_cancelled_persistent_receive_starts_again(const Job& job) {
  Payload incoming(100);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Recv_init(incoming.data(), incoming.count(), MPI_BYTE, job.previous(), 4, MPI_COMM_WORLD,
                &request);
  for (const bool sent : {false, true}) {
    MPI_Start(&request);
    if (sent) filled(100, 4).send(job.next(), 4);
    while (sent && !is_complete(request)) {
    }
    MPI_Cancel(&request);
    MPI_Status status;
    MPI_Wait(&request, &status);
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    expect_equal(cancelled, sent ? 0 : 1, "whether the receive was cancelled");
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Request_free(&request);
  incoming.check(4);
}

void a_message_that_nobody_received_goes_with_its_communicator(const Job& job) {
  for (int round = 0; round < 3; ++round) {
    MPI_Comm communicator = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
    exchange(8, job.next(), job.previous(), round, 0, communicator);
    filled(8, 99).send(job.next(), 0, communicator);
    MPI_Probe(job.previous(), 0, communicator, MPI_STATUS_IGNORE);
    MPI_Comm_free(&communicator);
  }
}

void an_intercommunicator_counts_ranks_in_the_other_group(const Job& job) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, job.rank == 0 ? 0 : 1, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, job.rank == 0 ? 1 : 0, 5, &both);
  if (job.rank != 0) filled(50, job.rank - 1).send(0, 0, both);
  for (int i = 1; job.rank == 0 && i < job.size; ++i) {
    Payload incoming(50);
    incoming.check(incoming.receive(MPI_ANY_SOURCE, MPI_ANY_TAG, both).MPI_SOURCE);
  }
  MPI_Comm_free(&both);
  MPI_Comm_free(&half);
}

void partitions_arrive_in_any_order([[maybe_unused]] const Job& job) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  constexpr int partitions = 4;
  constexpr int length = 10'000;
  Payload outgoing(partitions * length);
  Payload incoming(partitions * length);
  std::vector<MPI_Request> requests(2);
  MPI_Precv_init(incoming.data(), partitions, length, MPI_BYTE, job.previous(), 6, MPI_COMM_WORLD,
                 MPI_INFO_NULL, &requests[0]);
  MPI_Psend_init(outgoing.data(), partitions, length, MPI_BYTE, job.next(), 6, MPI_COMM_WORLD,
                 MPI_INFO_NULL, &requests[1]);
  for (std::uint64_t round = 0; round < 3; ++round) {
    outgoing.fill(round + job.rank);
    MPI_Startall(2, requests.data());
    for (const int partition : {2, 0, 3, 1}) MPI_Pready(partition, requests[1]);
    wait_for_both(requests);
    incoming.check(round + job.previous());
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
#else
  expect(false, "this MPI has partitioned requests");
#endif
}

void a_buffered_send_needs_its_buffer_however_idle_the_lane(const Job& job) {
  MPI_Comm communicator = world_that_returns_errors();
  // It is no longer the first send to that rank.
  MPI_Sendrecv(nullptr, 0, MPI_BYTE, job.next(), 0, nullptr, 0, MPI_BYTE, job.previous(), 0,
               communicator, MPI_STATUS_IGNORE);
  Payload outgoing = filled(1000, 1);
  int kind = MPI_Bsend(outgoing.data(), outgoing.count(), MPI_BYTE, job.next(), 1, communicator);
  MPI_Error_class(kind, &kind);
  expect_equal(kind, MPI_ERR_BUFFER, "the class of the error");
  MPI_Comm_free(&communicator);
}

}  // namespace

Cases request_cases() {
  return {
      {"requests", "they may be freed before they end", requests_may_be_freed_before_they_end},
      {"requests", "their type and communicator may be freed",
       a_type_and_a_communicator_may_be_freed_while_in_use},
      {"requests", "a synchronous send outlasts probes", a_synchronous_send_outlasts_probes},
      {"requests", "persistent ones work in every mode",
       persistent_requests_work_in_every_mode_with_gaps},
      {"requests", "a cancelled one starts again", a_cancelled_persistent_receive_starts_again},
      {"requests", "an unreceived message goes with its communicator",
       a_message_that_nobody_received_goes_with_its_communicator},
      {"requests", "an intercommunicator names remote ranks",
       an_intercommunicator_counts_ranks_in_the_other_group},
      {"requests", "a buffered send needs its buffer",
       a_buffered_send_needs_its_buffer_however_idle_the_lane},
      {"partitioned", "partitions arrive in any order", partitions_arrive_in_any_order},
  };
}

}  // namespace weft::mpi_test
