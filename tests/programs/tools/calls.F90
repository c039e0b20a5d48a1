! Makes known calls in the style that -DSTYLE names: 77, 90 or 8.
module callbacks
#if STYLE == 8
  use mpi_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#if STYLE == 90
  use mpi
#endif
  use iso_c_binding
  implicit none
#if STYLE == 77
  include 'mpif.h'
#endif
  integer(MPI_ADDRESS_KIND) :: deleted = 0
contains
  subroutine delete(comm, keyval, attribute, extra, error)
    HANDLE(MPI_Comm) :: comm
    integer :: keyval, error
    integer(MPI_ADDRESS_KIND) :: attribute, extra
    deleted = attribute + extra
    error = MPI_SUCCESS
  end subroutine
end module

program calls
  use callbacks
  implicit none
  integer :: error, keyval, ranks
  integer(MPI_ADDRESS_KIND) :: attribute
  logical :: found
  HANDLE(MPI_Comm) :: comm
  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Barrier(comm, error)
  call PMPI_Barrier(comm, error)
  ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, comm, error)
  if (ranks /= 2) error stop 'wrong sum'

  ! These mean something else in C.
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete, keyval, 2_MPI_ADDRESS_KIND, error)
  call MPI_Comm_set_attr(comm, keyval, 40_MPI_ADDRESS_KIND, error)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, attribute, found, error)
  if (.not. found .or. attribute < 32767 .or. attribute > huge(0)) error stop 'wrong MPI_TAG_UB'
  call MPI_Comm_free(comm, error)
  if (deleted /= 42) error stop 'wrong callback'
  call MPI_Finalize(error)
end program
