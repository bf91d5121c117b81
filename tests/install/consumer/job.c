// An MPI program that knows nothing of Weft.

#include <mpi.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  int sum = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  int announced = rank == 0 ? sum : -1;
  MPI_Bcast(&announced, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Finalize();
  return size > 1 && announced == size * (size - 1) / 2 ? 0 : 1;
}
