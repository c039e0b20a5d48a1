! What `use mpi_f08` has beyond Open MPI's: large counts, and array sections in nonblocking calls.
program sections
  use mpi_f08
  implicit none
  integer, asynchronous :: sent(4, 6), got(12)
  type(MPI_Request) :: requests(2)
  integer :: i, code

  call MPI_Init()
  sent = reshape([(i, i = 1, 24)], shape(sent))
  got = 0
  call MPI_Irecv(got(12:1:-2), 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
  call MPI_Isend(sent(2, :), 5_MPI_COUNT_KIND, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  if (any(got /= [0, 0, 0, 18, 0, 14, 0, 10, 0, 6, 0, 2])) error stop 'sections'

  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Isend(sent(2, :), 7, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1), code)
  if (code /= MPI_ERR_COUNT) error stop 'a count beyond the section'
  call MPI_Iallreduce(sent(2, :), got, 6, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, requests(1), code)
  if (code /= MPI_ERR_BUFFER) error stop 'a section in a nonblocking reduction'
  call MPI_Finalize()
end program
