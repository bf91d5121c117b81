// Derived datatypes and persistent requests.

#include <array>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::mpi_test {
namespace {

void the_two_sides_may_use_different_strides(const Job& job) {
  for (const int count : {1, 100, 3000, 60'000}) {
    std::vector<int> outgoing(2 * count, 0);
    for (int i = 0; i < count; ++i) outgoing[2 * i] = job.rank + i;
    std::vector<int> incoming(3 * count, untouched);
    MPI_Sendrecv(outgoing.data(), 1, strided(count, 2).get(), job.next(), 0, incoming.data(), 1,
                 strided(count, 3).get(), job.previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_strided(incoming, 3, job.previous());
  }
}

struct Particle {
  char kind;
  double mass;
  int owner;
};

Datatype particle_type() {
  const std::array lengths = {1, 1, 1};
  const std::array<MPI_Aint, 3> offsets = {offsetof(Particle, kind), offsetof(Particle, mass),
                                           offsetof(Particle, owner)};
  const std::array<MPI_Datatype, 3> types = {MPI_CHAR, MPI_DOUBLE, MPI_INT};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(3, lengths.data(), offsets.data(), types.data(), &type);
  return Datatype(type);
}

void structures_with_holes_arrive(const Job& job) {
  constexpr int count = 5000;
  std::vector<Particle> particles(count);
  for (int i = 0; i < count; ++i) particles[i] = {static_cast<char>(i % 100), i * 0.5, job.rank};
  MPI_Sendrecv_replace(particles.data(), count, particle_type().get(), job.next(), 0,
                       job.previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < count; ++i) {
    const Particle& particle = particles[i];
    expect(particle.kind == i % 100 && particle.mass == i * 0.5 && particle.owner == job.previous(),
           "a structure's members");
  }
}

void persistent_requests_carry_new_data(const Job& job) {
  for (const std::size_t size : {0, 8, 5000, 200'000}) {
    Payload outgoing(size, 3);
    Payload incoming(size, 1);
    std::array<MPI_Request, 2> requests{};
    std::array<MPI_Status, 2> statuses{};
    MPI_Recv_init(incoming.data(), incoming.count(), MPI_BYTE, job.previous(), 0, MPI_COMM_WORLD,
                  &requests[0]);
    MPI_Send_init(outgoing.data(), outgoing.count(), MPI_BYTE, job.next(), 0, MPI_COMM_WORLD,
                  &requests[1]);
    for (std::uint64_t round = 0; round < 6; ++round) {
      outgoing.fill(round + job.rank);
      MPI_Startall(2, requests.data());
      MPI_Waitall(2, requests.data(), statuses.data());
      incoming.check(round + job.previous());
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}

}  // namespace

Cases datatype_cases() {
  return {
      {"types", "the two sides may use different strides", the_two_sides_may_use_different_strides},
      {"types", "structures with holes arrive", structures_with_holes_arrive},
      {"persistent", "each start carries new data", persistent_requests_carry_new_data},
  };
}

}  // namespace weft::mpi_test
