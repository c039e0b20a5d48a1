/* A profiler that prints each call that it sees. -DIN_C wraps C's names, and -DIN_FORTRAN Fortran's.
 * With -DBY_DLSYM the latter go on to the next definition of their name, and not to PMPI. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

#ifdef IN_C
#define WRAP(name, parameters, arguments) \
    int MPI_##name parameters {           \
        puts("C " #name);                 \
        return PMPI_##name arguments;     \
    }

WRAP(Init, (int *argc, char ***argv), (argc, argv))
WRAP(Finalize, (void), ())
WRAP(Barrier, (MPI_Comm comm), (comm))
WRAP(Comm_dup, (MPI_Comm comm, MPI_Comm *copy), (comm, copy))
WRAP(Comm_set_attr, (MPI_Comm comm, int keyval, void *value), (comm, keyval, value))
WRAP(Comm_create_keyval,
     (MPI_Comm_copy_attr_function *copy, MPI_Comm_delete_attr_function *delete, int *keyval, void *extra),
     (copy, delete, keyval, extra))
/* The program calls none of these three. */
WRAP(Comm_rank, (MPI_Comm comm, int *rank), (comm, rank))
WRAP(Comm_size, (MPI_Comm comm, int *size), (comm, size))
WRAP(Wait, (MPI_Request *request, MPI_Status *status), (request, status))

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    puts("C Allreduce");
    CHECK(in == MPI_IN_PLACE && type == MPI_INTEGER && op == MPI_SUM);
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

/* A profiler's own call keeps C's meaning, even inside Fortran's call of the same function. */
int MPI_Comm_get_attr(MPI_Comm comm, int keyval, void *value, int *found) {
    puts("C Comm_get_attr");
    int *is_global = NULL;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_WTIME_IS_GLOBAL, &is_global, found);
    CHECK(*found && (*is_global == 0 || *is_global == 1));
    return PMPI_Comm_get_attr(comm, keyval, value, found);
}
#endif

#ifdef IN_FORTRAN
#ifdef BY_DLSYM
#define NEXT(prefix, name) ((void (*)(void *, void *))dlsym(RTLD_NEXT, "mpi_" #name))
#else
#define NEXT(prefix, name) prefix##name
#endif
#define WRAP_BARRIER(prefix, name)              \
    void prefix##name(void *, void *);          \
    void mpi_##name(void *comm, void *error) {  \
        puts("Fortran Barrier");                \
        NEXT(prefix, name)(comm, error);        \
    }

WRAP_BARRIER(pmpi_, barrier_)
#ifdef OPEN_MPI
WRAP_BARRIER(pmpi_, barrier_f08_)
#else
WRAP_BARRIER(pmpir_, barrier_f08_)
#endif
#endif
