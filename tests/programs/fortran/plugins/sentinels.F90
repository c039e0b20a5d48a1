! Uses every sentinel, on two ranks. STYLE is 77, 90 or 8. MPI_4_1 adds MPI_BUFFER_AUTOMATIC.
#if STYLE == 8
#define HANDLE(kind) type(kind)
#define TAG_OF(status) status%MPI_TAG
#define TAG_OF_FIRST(statuses) statuses(1)%MPI_TAG
#else
#define HANDLE(kind) integer
#define TAG_OF(status) status(MPI_TAG)
#define TAG_OF_FIRST(statuses) statuses(MPI_TAG, 1)
#endif

subroutine check(round, has_own_blocks) bind(C)
#if STYLE == 8
  use mpi_f08
#elif STYLE == 90
  use mpi
#endif
  implicit none
#if STYLE == 77
  include 'mpif.h'
#endif
  integer, value :: round, has_own_blocks
  integer :: me, ierr
  logical :: flag

  call MPI_Initialized(flag, ierr)
  if (.not. flag) call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, ierr)
  call buffers()
  call statuses()
  call weights()
  call spawn()
  call callbacks()

contains

  subroutine buffers()
    integer, volatile :: x(1)
    integer(MPI_ADDRESS_KIND) :: place(1)
    HANDLE(MPI_Datatype) :: absolute

    x = me + 1
    call MPI_Allreduce(MPI_IN_PLACE, x, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
    if (x(1) /= 3) error stop 'MPI_IN_PLACE'
    x = me + 5
    call MPI_Get_address(x, place(1), ierr)
    call MPI_Type_create_hindexed(1, [1], place, MPI_INTEGER, absolute, ierr)
    call MPI_Type_commit(absolute, ierr)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, ierr)
    if (x(1) /= 5) error stop 'MPI_BOTTOM'
#ifdef MPI_4_1
    block
      HANDLE(MPI_Comm) :: own
      call MPI_Comm_dup(MPI_COMM_SELF, own, ierr)
      call MPI_Comm_attach_buffer(own, MPI_BUFFER_AUTOMATIC, 0, ierr)
      call MPI_Bsend(x, 1, MPI_INTEGER, 0, 0, own, ierr)
      call MPI_Recv(x, 1, MPI_INTEGER, 0, 0, own, MPI_STATUS_IGNORE, ierr)
    end block
#endif
  end subroutine

  subroutine statuses()
    integer, asynchronous :: x(1)
    HANDLE(MPI_Request) :: requests(1)
    external :: are_ignored

    call MPI_Sendrecv([me], 1, MPI_INTEGER, 0, 7, x, 1, MPI_INTEGER, 0, 7, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierr)
    if (TAG_OF(MPI_STATUS_IGNORE) == 7) error stop 'MPI_STATUS_IGNORE'
    call MPI_Irecv(x, 1, MPI_INTEGER, 0, 8, MPI_COMM_SELF, requests(1), ierr)
    call MPI_Send([me], 1, MPI_INTEGER, 0, 8, MPI_COMM_SELF, ierr)
    call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE, ierr)
    if (TAG_OF_FIRST(MPI_STATUSES_IGNORE) == 8) error stop 'MPI_STATUSES_IGNORE'
    call are_ignored(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE, flag)
    if (.not. flag .and. has_own_blocks == 0) error stop 'MPI_F_STATUS_IGNORE'
  end subroutine

  subroutine weights()
    integer :: sources, destinations
    HANDLE(MPI_Comm) :: graph

    call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, flag, ierr)
    if (flag) error stop 'MPI_UNWEIGHTED'
    call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 0, [0], MPI_WEIGHTS_EMPTY, 0, [0], MPI_WEIGHTS_EMPTY, &
                                        MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, flag, ierr)
    if (.not. flag) error stop 'MPI_WEIGHTS_EMPTY'
  end subroutine

  ! The child fails if it gets an argument.
  subroutine spawn()
    HANDLE(MPI_Comm) :: child

    MPI_ERRCODES_IGNORE = -7
    MPI_ARGV_NULL = 'x'
    MPI_ARGVS_NULL = 'x'
    call MPI_Comm_spawn('./child', MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, child, &
                        MPI_ERRCODES_IGNORE, ierr)
    call MPI_Comm_disconnect(child, ierr)
    call MPI_Comm_spawn_multiple(1, ['./child'], MPI_ARGVS_NULL, [1], [MPI_INFO_NULL], 0, MPI_COMM_WORLD, &
                                 child, MPI_ERRCODES_IGNORE, ierr)
    call MPI_Comm_disconnect(child, ierr)
    if (MPI_ERRCODES_IGNORE(1) /= -7) error stop 'MPI_ERRCODES_IGNORE'
  end subroutine

  subroutine callbacks()
    integer(MPI_ADDRESS_KIND) :: value
    integer :: key, x(1)
    character(16) :: name
    HANDLE(MPI_Comm) :: copy
    HANDLE(MPI_File) :: file
#if STYLE == 8
    procedure(MPI_Datarep_extent_function) :: integer_extent
#else
    external :: integer_extent
#endif

    value = 42
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value, ierr)
    call MPI_Comm_set_attr(MPI_COMM_SELF, key, value, ierr)
    call MPI_Comm_dup(MPI_COMM_SELF, copy, ierr)
    call MPI_Comm_get_attr(copy, key, value, flag, ierr)
    if (.not. flag .or. value /= 42) error stop 'MPI_COMM_DUP_FN'
    call MPI_Comm_free(copy, ierr)
    call MPI_Comm_delete_attr(MPI_COMM_SELF, key, ierr)

    write (name, '(a, i0, a, i0)') 'data', round, '.', me
    call MPI_Register_datarep(name, MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, integer_extent, value, ierr)
    call MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file, ierr)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, name, MPI_INFO_NULL, ierr)
    call MPI_File_write_at(file, 0_MPI_OFFSET_KIND, [1234], 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierr)
    x = 0
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, x, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierr)
    if (x(1) /= 1234) error stop 'MPI_CONVERSION_FN_NULL'
    call MPI_File_close(file, ierr)
  end subroutine
end subroutine

subroutine integer_extent(datatype, extent, extra_state, ierror)
  integer :: datatype, ierror
  integer(8) :: extent, extra_state
  extent = 4
  ierror = 0
end subroutine

subroutine finish() bind(C)
  integer :: ierr
  call MPI_Finalize(ierr)
end subroutine
