#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace weft::bcast_test {

struct Job {
  int rank = 0;
  int size = 0;
  std::size_t rounds = 60;
  std::string folder;  ///< One that all ranks can write to.

  int last() const { return size - 1; }
};

using Cases = std::map<std::string, void (*)(const Job&)>;

Cases traffic_cases();
Cases semantics_cases();
Cases collective_cases();

/// Broadcasts `size` bytes that depend on `key`, and checks them and their surroundings.
void checked_broadcast(std::size_t size, int root, std::uint64_t key,
                       MPI_Comm comm = MPI_COMM_WORLD);

}  // namespace weft::bcast_test
