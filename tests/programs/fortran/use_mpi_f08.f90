! `use mpi_f08`: typed handles, no ierror, C pointers, callbacks and blocking array sections.
program use_mpi_f08
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  procedure(MPI_Comm_errhandler_function) :: note_error
  type(MPI_Comm) :: comm
  type(MPI_Errhandler) :: handler
  type(MPI_Status) :: status
  type(c_ptr) :: memory
  integer, pointer :: room(:)
  integer :: me, i, count, noted, grid(4, 6), sums(4, 6)
  common /errors/ noted

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  if (comm == MPI_COMM_WORLD) error stop 'comparison'
  call MPI_Comm_rank(comm, me)

  grid = reshape([(i, i = 1, 24)], shape(grid))
  sums = 0
  call MPI_Allreduce(grid(2, :), sums(1:3:2, 6:2:-2), 6, MPI_INTEGER, MPI_SUM, comm)
  if (sums(1, 6) /= 4 .or. sums(3, 2) /= 44 .or. sum(sums) /= 2 * sum(grid(2, :))) error stop 'sections'
  call MPI_Allreduce(MPI_IN_PLACE, grid, 24, MPI_INTEGER, MPI_MAX, comm)

  call MPI_Alloc_mem(4000_MPI_ADDRESS_KIND, MPI_INFO_NULL, memory)
  call c_f_pointer(memory, room, [1000])
  call MPI_Buffer_attach(room, 4000)
  call MPI_Bsend('tea', 3, MPI_CHARACTER, 1 - me, 9, comm)
  call MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, status)
  call MPI_Get_count(status, MPI_CHARACTER, count)
  if (status%MPI_SOURCE /= 1 - me .or. status%MPI_TAG /= 9 .or. count /= 3) error stop 'status'
  call MPI_Recv(sums, 3, MPI_CHARACTER, 1 - me, 9, comm, MPI_STATUS_IGNORE)
  memory = c_null_ptr
  call MPI_Buffer_detach(memory, count)
  if (.not. c_associated(memory, c_loc(room))) error stop 'detach'
  call MPI_Free_mem(room)

  call MPI_Comm_create_errhandler(note_error, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler)
  call MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_TAG)
  if (noted /= MPI_ERR_TAG) error stop 'handler'
  call MPI_Finalize()
end program

subroutine note_error(comm, error_code)
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  integer :: error_code, noted
  common /errors/ noted
  noted = merge(error_code, -1, comm == MPI_COMM_WORLD)
end subroutine
