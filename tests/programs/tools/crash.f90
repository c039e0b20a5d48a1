! Crashes in a module's procedure, or with an argument by overflowing its stack.
module solver
  implicit none
contains
  recursive subroutine step(cell, depth)
    integer, pointer :: cell
    integer :: depth
    if (depth > 0) call step(cell, depth + 1)
    cell = depth
  end subroutine
end module

program crash
  use mpi
  use solver
  implicit none
  integer :: error
  integer, pointer :: nowhere => null()
  call MPI_Init(error)
  call step(nowhere, command_argument_count())
  call MPI_Finalize(error)
end program
