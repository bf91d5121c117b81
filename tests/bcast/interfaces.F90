! One broadcast through each of the three Fortran interfaces of MPI.

subroutine through_header(rank)
  implicit none
  include 'mpif.h'
  integer, intent(in) :: rank
  integer :: values(3), error
  values = merge([1, 2, 3], [0, 0, 0], rank == 0)
  call MPI_Bcast(values, 3, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(values /= [1, 2, 3])) error stop 'mpif.h'
end subroutine

#ifdef HEADER_ONLY

program header_only
  implicit none
  include 'mpif.h'
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call through_header(rank)
  call MPI_Finalize(error)
end program

#else

subroutine through_module(rank)
  use mpi
  implicit none
  integer, intent(in) :: rank
  integer, volatile :: values(2)
  integer :: absolute, error
  integer(MPI_ADDRESS_KIND) :: address(1)
  values = merge([4, 5], [0, 0], rank == 1)
  call MPI_Get_address(values, address(1), error)
  call MPI_Type_create_hindexed(1, [2], address, MPI_INTEGER, absolute, error)
  call MPI_Type_commit(absolute, error)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(values /= [4, 5])) error stop 'use mpi'
  call MPI_Type_free(absolute, error)
end subroutine

program interfaces
  use mpi_f08
  implicit none
  integer :: rank, values(6)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call through_header(rank)
  call through_module(rank)
  values = merge(7, 0, rank == 1)
  call MPI_Bcast(values(1:6:2), 3, MPI_INTEGER, 1, MPI_COMM_WORLD)
  if (rank /= 1 .and. any(values /= [7, 0, 7, 0, 7, 0])) error stop 'use mpi_f08'
  call MPI_Finalize()
end program

#endif
