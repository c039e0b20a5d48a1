! Rank 2 is late for each sum, unless there is an argument. Then the ranks pass long messages round.
program planted
  use mpi
  implicit none
  interface
    subroutine usleep(microseconds) bind(c)
      use iso_c_binding
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  integer :: rank, ranks, round, error
  double precision :: sums(4) = 0
  double precision, save :: outgoing(32768) = 0, incoming(32768)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do round = 1, 10
    if (command_argument_count() > 0) then
      call MPI_Sendrecv(outgoing, size(outgoing), MPI_DOUBLE_PRECISION, modulo(rank + 1, ranks), 0, &
                        incoming, size(incoming), MPI_DOUBLE_PRECISION, modulo(rank - 1, ranks), 0, &
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    else
      call usleep(merge(100000, 2000, rank == 2))
      call MPI_Allreduce(MPI_IN_PLACE, sums, 4, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    end if
  end do
  call MPI_Finalize(error)
end program
