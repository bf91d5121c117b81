// Point-to-point traffic: sizes, send modes and patterns between many ranks.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/mpi/job.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

// Headers shift every protocol's limit off the power of two, so small sizes get company.
std::vector<std::size_t> boundary_sizes(std::size_t largest) {
  std::vector<std::size_t> sizes;
  for (std::size_t size = 0; size <= 72; ++size) sizes.push_back(size);
  for (std::size_t size = 128; size <= largest && size <= (64 << 10); size *= 2) {
    for (const std::size_t less : {96, 64, 48, 32, 17, 1, 0}) sizes.push_back(size - less);
    sizes.push_back(size + 1);
  }
  for (std::size_t size = 256 << 10; size < largest; size *= 4) sizes.push_back(size + 3);
  sizes.push_back(largest);
  return sizes;
}

void every_size_arrives(const Job& job) {
  for (const std::size_t size : boundary_sizes(job.largest)) {
    exchange(size, job.next(), job.previous(), key_of({job.seed, size}));
  }
}

void late_receives_get_every_size(const Job& job) {
  const std::vector<std::size_t> sizes = boundary_sizes(job.capped(1 << 20));
  std::vector<Payload> outgoing;
  std::vector<MPI_Request> requests;
  for (const std::size_t size : sizes) {
    outgoing.push_back(filled(size, size + job.rank, size % 3));
    requests.push_back(outgoing.back().start_send(job.next(), 1));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (const std::size_t size : sizes) {
    Payload incoming(size + 9, 1);
    expect_equal(bytes_in(incoming.receive(job.previous(), 1)), size, "the received length");
    incoming.check(size + job.previous(), size);
  }
  wait_all(requests);
}

void a_sent_buffer_may_be_overwritten(const Job& job) {
  for (const std::size_t size : {8, 200, 3000, 12'000, 300'000}) {
    Payload buffer(job.capped(size));
    for (std::uint64_t round = 0; round < 8; ++round) {
      if (job.rank == 0) buffer.fill(round).send(job.last(), 0);
      if (job.rank != job.last()) continue;
      buffer.receive(0, 0);
      buffer.check(round);
    }
  }
}

void a_synchronous_send_waits_for_its_receive(const Job& job) {
  for (const std::size_t size : {0, 8, 100'000}) {
    Payload outgoing = filled(size, 5);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Issend(outgoing.data(), outgoing.count(), MPI_BYTE, job.next(), 2, MPI_COMM_WORLD,
               &request);
    MPI_Barrier(MPI_COMM_WORLD);
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    expect(done == 0, "the send is incomplete before its receive is posted");
    MPI_Barrier(MPI_COMM_WORLD);
    Payload incoming(size);
    incoming.receive(job.previous(), 2);
    incoming.check(5);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

void buffered_and_ready_sends_arrive(const Job& job) {
  constexpr std::size_t size = 50'000;
  std::vector<char> attached(size + MPI_BSEND_OVERHEAD);
  MPI_Buffer_attach(attached.data(), static_cast<int>(attached.size()));
  Payload outgoing = filled(size, 1);
  MPI_Bsend(outgoing.data(), outgoing.count(), MPI_BYTE, job.next(), 1, MPI_COMM_WORLD);

  Payload ready(size);
  MPI_Request request = ready.start_receive(job.previous(), 2);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Rsend(outgoing.fill(2).data(), outgoing.count(), MPI_BYTE, job.next(), 2, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  ready.check(2);

  Payload buffered(size);
  buffered.receive(job.previous(), 1);
  buffered.check(1);
  void* detached = nullptr;
  int detached_size = 0;
  MPI_Buffer_detach(&detached, &detached_size);
}

void a_rank_sends_to_itself(const Job& job) {
  for (const std::size_t size : {0, 8, 5000, 500'000}) exchange(size, job.rank, job.rank, size);
}

void a_flood_to_one_rank_keeps_its_order(const Job& job) {
  const std::size_t each = 25 * job.rounds;
  if (job.rank != 0) {
    for (std::size_t i = 0; i < each; ++i) filled(i % 100, i + job.rank).send(0, 3);
    return;
  }
  std::vector<std::size_t> seen(job.size);
  for (std::size_t left = each * job.last(); left > 0; --left) {
    Payload incoming(100);
    const int source = incoming.receive(MPI_ANY_SOURCE, 3).MPI_SOURCE;
    const std::size_t i = seen[source]++;
    incoming.check(i + source, i % 100);
  }
}

void new_pages_at_an_old_address_are_sent(const Job& job) {
  const std::size_t size = job.capped(512 << 10);
  void* address = nullptr;
  for (std::uint64_t round = 0; round < 4; ++round) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (round == 0 ? 0 : MAP_FIXED);
    address = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    expect(address != MAP_FAILED, "the pages are mapped");
    Payload copy = filled(size, round);
    std::memcpy(address, copy.data(), size);
    Payload incoming(size);
    MPI_Sendrecv(address, copy.count(), MPI_BYTE, job.next(), 4, incoming.data(), incoming.count(),
                 MPI_BYTE, job.previous(), 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    incoming.check(round);
  }
  munmap(address, size);
}

void every_rank_reaches_every_other(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round) {
    const std::size_t size = job.capped(round % 10 == 9 ? 20'000 : 8 + round);
    std::vector<Payload> incoming(job.size, Payload(size));
    Payload outgoing = filled(size, round + job.rank);
    std::vector<MPI_Request> requests;
    for (int step = 1; step < job.size; ++step) {
      const int peer = (job.rank + step) % job.size;
      requests.push_back(incoming[peer].start_receive(peer, 5));
      requests.push_back(outgoing.start_send(peer, 5));
    }
    wait_all(requests);
    for (int peer = 0; peer < job.size; ++peer) {
      if (peer != job.rank) incoming[peer].check(round + peer);
    }
  }
}

void neighbours_exchange(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round) {
    exchange(job.capped(round % 2 == 0 ? 8 : 64 << 10), job.next(), job.previous(), round);
  }
}

void traffic_outlasts_a_disturbance(const Job& job) {
  repeat_while_disturbed(job, [&] { neighbours_exchange(job); });
}

}  // namespace

Cases message_cases() {
  return {
      {"sizes", "every size arrives, from and to unaligned buffers", every_size_arrives},
      {"sizes", "late receives get every size in order", late_receives_get_every_size},
      {"messages", "a sent buffer may be overwritten at once", a_sent_buffer_may_be_overwritten},
      {"messages", "a synchronous send waits", a_synchronous_send_waits_for_its_receive},
      {"messages", "buffered and ready sends arrive", buffered_and_ready_sends_arrive},
      {"messages", "a rank sends to itself", a_rank_sends_to_itself},
      {"messages", "a flood to one rank keeps its order", a_flood_to_one_rank_keeps_its_order},
      {"messages", "new pages at an old address are sent", new_pages_at_an_old_address_are_sent},
      {"all-to-all", "every rank reaches every other", every_rank_reaches_every_other},
      {"ring", "neighbours exchange 8 B and 64 KiB in turn", neighbours_exchange},
      {"disturbed", "traffic outlasts a disturbance", traffic_outlasts_a_disturbance},
  };
}

}  // namespace weft::mpi_test
