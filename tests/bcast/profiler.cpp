// A PMPI profiler that counts calls. Built with HIDES_BCAST or HIDES_INIT, it takes that function
// straight from the MPI library, past whatever is preloaded.
#include <mpi.h>

#include <cstdio>

#include "tests/mpi/host_symbols.hpp"

namespace {

using weft::mpi_test::from_the_mpi;

int inits = 0;
int bcasts = 0;

}  // namespace

#pragma GCC visibility push(default)

int MPI_Init(int* argc, char*** argv) {
  ++inits;
#ifdef HIDES_INIT
  return reinterpret_cast<decltype(&MPI_Init)>(from_the_mpi("PMPI_Init"))(argc, argv);
#else
  return PMPI_Init(argc, argv);
#endif
}

int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  ++bcasts;
#ifdef HIDES_BCAST
  const auto host = reinterpret_cast<decltype(&MPI_Bcast)>(from_the_mpi("PMPI_Bcast"));
  return host(buffer, count, datatype, root, comm);
#else
  return PMPI_Bcast(buffer, count, datatype, root, comm);
#endif
}

int MPI_Finalize() {
  std::printf("the profiler saw %d MPI_Init and %d MPI_Bcast\n", inits, bcasts);
  return PMPI_Finalize();
}

#pragma GCC visibility pop
