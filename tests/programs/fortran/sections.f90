! What `use mpi_f08` has beyond Open MPI's: large counts, and array sections in nonblocking calls.
program sections
  use mpi_f08
  implicit none
  integer, asynchronous :: grid(4, 6), got(12), cells(6)
  integer :: theirs(4, 6), me, other, i, code
  type(MPI_Comm) :: world
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  world = MPI_COMM_WORLD
  call MPI_Comm_rank(world, me)
  other = 1 - me
  theirs = reshape([(100 * other + i, i = 1, 24)], shape(theirs))
  if (.not. (MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING)) error stop 'constants'
  call messages()
  call collectives()
  call partitions()
  call window_and_file()

  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Isend(grid(2, :), 7, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1), code)
  if (code /= MPI_ERR_COUNT) error stop 'a count beyond the section'
  call MPI_Psend_init(grid(1:3, :), 9, 2_MPI_COUNT_KIND, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, requests(1), code)
  if (code /= MPI_ERR_BUFFER) error stop 'partitions that differ'
  call MPI_Finalize()

contains
  subroutine reset()
    grid = reshape([(100 * me + i, i = 1, 24)], shape(grid))
    got = 0
  end subroutine

  subroutine messages()
    type(MPI_Datatype) :: ends
    call reset()
    call MPI_Irecv(got(12:1:-2), 6, MPI_INTEGER, other, 0, world, requests(1))
    call MPI_Isend(grid(2, :), 5_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(got(12:4:-2) /= theirs(2, :5)) .or. count(got /= 0) /= 5) error stop 'isend'

    ! These datatypes span several elements of the section.
    call reset()
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, ends)
    call MPI_Type_commit(ends)
    call MPI_Isendrecv(grid(1, :), 2, ends, other, 0, got(::3), 2, MPI_2INTEGER, other, 0, world, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(got(::3) /= theirs(1, [1, 3, 4, 6])) .or. count(got /= 0) /= 4) error stop 'isendrecv'
  end subroutine

  subroutine collectives()
    integer :: round
    call reset()
    call MPI_Iallgatherv(grid(3, :), 2, MPI_INTEGER, got(::2), [2, 2], [0, 3], MPI_INTEGER, world, requests(1))
    got(5) = -1
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(got(::2) /= [3, 7, -1, 103, 107, 0])) error stop 'iallgatherv'

    call MPI_Allreduce_init(MPI_IN_PLACE, grid(4, :), 6, MPI_INTEGER, MPI_SUM, world, MPI_INFO_NULL, requests(1))
    do round = 1, 3
      grid(4, :) = round + me
      call MPI_Start(requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      if (any(grid(4, :) /= 2 * round + 1) .or. grid(3, 2) /= 100 * me + 7) error stop 'allreduce_init'
    end do
    call MPI_Request_free(requests(1))

    call MPI_Iscan(grid(1, :), got(2::2), 6, MPI_INTEGER, MPI_MAX, MPI_COMM_SELF, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(got(2::2) /= grid(1, :))) error stop 'iscan'
  end subroutine

  subroutine partitions()
    call reset()
    call MPI_Psend_init(grid(2:3, :), 6, 2_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, MPI_INFO_NULL, requests(1))
    call MPI_Precv_init(got(12:1:-1), 3, 4_MPI_COUNT_KIND, MPI_INTEGER, other, 0, world, MPI_INFO_NULL, requests(2))
    call MPI_Startall(2, requests)
    call MPI_Pready_range(0, 5, requests(1))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(got(12:1:-1) /= pack(theirs(2:3, :), .true.))) error stop 'partitions'
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine window_and_file()
    type(MPI_Win) :: window
    type(MPI_File) :: file
    call reset()
    cells = 1
    call MPI_Win_create(cells, 24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, window)
    call MPI_Win_fence(0, window)
    call MPI_Get_accumulate(grid(2, :), 6, MPI_INTEGER, got(::2), 6, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 6, &
      MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_Win_free(window)
    if (any(cells /= theirs(2, :) + 1) .or. any(got(::2) /= 1) .or. any(got(2::2) /= 0)) error stop 'accumulate'

    call MPI_File_open(world, 'rows', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_iwrite_at_all(file, 24_MPI_OFFSET_KIND * me, grid(3, :), 6, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_File_read_at_all_begin(file, 24_MPI_OFFSET_KIND * other, grid(1, :), 6, MPI_INTEGER)
    call MPI_File_read_at_all_end(file, grid(1, :), MPI_STATUS_IGNORE)
    call MPI_File_close(file)
    if (any(grid(1, :) /= theirs(3, :)) .or. grid(2, 1) /= 100 * me + 2) error stop 'file'
  end subroutine
end program
