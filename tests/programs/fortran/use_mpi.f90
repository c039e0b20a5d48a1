! `use mpi`: arrays of handles, MPI_BOTTOM, keywords, and the arguments of a spawned program.
program use_mpi
  use mpi
  implicit none
  integer :: ierr, parent

  call MPI_Init(ierr)
  call MPI_Comm_get_parent(parent, ierr)
  if (parent == MPI_COMM_NULL) then
    call scattered_fields()
    call all_to_all()
    call spawn()
  else
    call check_arguments()
    call MPI_Comm_disconnect(parent, ierr)
  end if
  call MPI_Finalize(ierr)

contains

  subroutine scattered_fields()
    integer, volatile :: number
    double precision, volatile :: fraction
    integer(MPI_ADDRESS_KIND) :: places(2)
    integer :: both, me, bytes

    call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=me, ierror=ierr)
    number = 5 + me
    fraction = 0.5 + me
    call MPI_Get_address(number, places(1), ierr)
    call MPI_Get_address(fraction, places(2), ierr)
    call MPI_Type_create_struct(2, [1, 1], places, [MPI_INTEGER, MPI_DOUBLE_PRECISION], both, ierr)
    call MPI_Type_commit(both, ierr)
    call MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD, ierr)
    call MPI_Type_free(both, ierr)
    if (number /= 5 .or. fraction /= 0.5 .or. both /= MPI_DATATYPE_NULL) error stop 'struct'
    call MPI_Sizeof(places, bytes, ierr)
    if (bytes /= 8) error stop 'sizeof'
  end subroutine

  subroutine all_to_all()
    integer :: me, got(2), types(2) = MPI_INTEGER

    call MPI_Comm_rank(MPI_COMM_WORLD, me, ierr)
    call MPI_Alltoallw([me, 10 + me], [1, 1], [0, 4], types, got, [1, 1], [0, 4], types, &
                       MPI_COMM_WORLD, ierr)
    if (any(got /= [0, 1] + 10 * me)) error stop 'alltoallw'
  end subroutine

  subroutine spawn()
    character(4096) :: program
    character(8) :: table(2, 3)
    integer :: children

    call get_command_argument(0, program)
    table(1, :) = [character(8) :: 'a b', '', '']
    table(2, :) = [character(8) :: 'c', ' d', '']
    call MPI_Comm_spawn_multiple(2, [program, program], table, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
                                 0, MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE, ierr)
    call MPI_Comm_disconnect(children, ierr)
  end subroutine

  subroutine check_arguments()
    character(8) :: last
    integer :: me

    call MPI_Comm_rank(MPI_COMM_WORLD, me, ierr)
    call get_command_argument(command_argument_count(), last)
    if (command_argument_count() /= me + 1 .or. last /= merge('a b', 'd  ', me == 0)) error stop 'argv'
  end subroutine
end program
