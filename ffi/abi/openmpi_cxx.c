/* libmpi_cxx.so.40. Open MPI 4's mpi.h makes every C++ program import these five symbols of the C++
 * bindings, which MPI 3.0 removed, whether it uses the bindings or not. They let those that do not
 * use them load. */
#include <mpi.h>
#include <stdio.h>

/* An object of those bindings is a table of virtual functions and a handle. */
#define CLASS(Handle) struct { void *methods; Handle handle; }

typedef CLASS(MPI_Comm) Comm;
typedef CLASS(MPI_Datatype) Datatype;
typedef CLASS(MPI_Win) Win;

void construct_comm(Comm *self) __asm__("_ZN3MPI4CommC2Ev");
void free_datatype(Datatype *self) __asm__("_ZN3MPI8Datatype4FreeEv");
void free_win(Win *self) __asm__("_ZN3MPI3Win4FreeEv");

void construct_comm(Comm *self)
{
    self->handle = MPI_COMM_NULL;
}

void free_datatype(Datatype *self)
{
    MPI_Type_free(&self->handle);
}

void free_win(Win *self)
{
    MPI_Win_free(&self->handle);
}

void ompi_op_set_cxx_callback(void)
{
    fputs("ferrule: MPI::Op is part of the C++ bindings, which Ferrule lacks; use MPI_Op_create\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, MPI_ERR_UNSUPPORTED_OPERATION);
}

void ompi_mpi_cxx_op_intercept(void) __attribute__((alias("ompi_op_set_cxx_callback")));
