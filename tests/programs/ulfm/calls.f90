! The calls for fault tolerance in Fortran. Rank 1 fails.
program calls
  use mpi_f08
  implicit none
  type(MPI_Comm) :: shrunk
  type(MPI_Group) :: failed
  type(MPI_Request) :: request
  integer :: rank, size, flag, ierror
  logical :: is_revoked
  call MPI_Init()
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 1) stop
  flag = 7 - rank
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag, ierror)
  if (ierror /= MPIX_ERR_PROC_FAILED .or. flag /= 5) error stop 'agree'
  call MPIX_Comm_get_failed(MPI_COMM_WORLD, failed)
  call MPI_Group_size(failed, size)
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, size, flag)
  call MPIX_Comm_revoke(MPI_COMM_WORLD)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, is_revoked)
  if (flag /= 1 .or. .not. is_revoked) error stop 'revoke'
  call MPIX_Comm_ishrink(MPI_COMM_WORLD, shrunk, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call MPI_Comm_size(shrunk, size)
  call MPI_Finalize()
  print '(a, i0)', 'survivors: ', size
end program
