/* Leads plug-ins to the variables that MPI_F_STATUS_IGNORE and its kin point into.
 *
 * They are indirect symbols here: the loader calls a function for the address, which may be in any
 * library. share_status_blocks in common.c fills in the addresses, in this order. */

void *ferrule_status_blocks[4];

#define BLOCK(index, symbol)                                                  \
    static void *find_##symbol(void) { return ferrule_status_blocks[index]; } \
    void symbol(void) __attribute__((ifunc("find_" #symbol)));

#ifdef ABI_mpich
BLOCK(0, mpipriv1_)
BLOCK(1, mpipriv2_)
BLOCK(2, MPIR_F08_MPI_STATUS_IGNORE_OBJ)
BLOCK(3, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
#else
BLOCK(0, mpi_fortran_status_ignore_)
BLOCK(1, mpi_fortran_statuses_ignore_)
#endif
