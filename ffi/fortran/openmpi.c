__attribute__((constructor)) static void initialize(void)
{
    void *blocks[4] = {MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE};
    share_status_blocks("$ORIGIN/ferrule/status-blocks-openmpi.so", "mpi_fortran_status_ignore_", blocks);
}

/* Open MPI's MPI_Sizeof has a procedure for each type and rank. These are Fortran 95's ranks. */
#define SIZEOF_RANK(type, rank, bytes) FORTRAN_SIZEOF(mpi_sizeof_##type##_##rank##_, bytes)
#define SIZEOF(type, bytes)                                       \
    SIZEOF_RANK(type, scalar, bytes) SIZEOF_RANK(type, r1, bytes) \
    SIZEOF_RANK(type, r2, bytes) SIZEOF_RANK(type, r3, bytes)     \
    SIZEOF_RANK(type, r4, bytes) SIZEOF_RANK(type, r5, bytes)     \
    SIZEOF_RANK(type, r6, bytes) SIZEOF_RANK(type, r7, bytes)

SIZEOF(character, 1) SIZEOF(logical, 4)
SIZEOF(int8, 1) SIZEOF(int16, 2) SIZEOF(int32, 4) SIZEOF(int64, 8)
SIZEOF(real32, 4) SIZEOF(real64, 8) SIZEOF(real128, 16)
SIZEOF(complex32, 8) SIZEOF(complex64, 16) SIZEOF(complex128, 32)

/* Open MPI 4.1 compares handles in this module. Version 5's is in support.f90.in. */
#define COMPARE(kind)                                                                 \
    int __mpi_f08_types_MOD_ompi_##kind##_op_eq(int *a, int *b) { return *a == *b; }  \
    int __mpi_f08_types_MOD_ompi_##kind##_op_ne(int *a, int *b) { return *a != *b; }

COMPARE(comm) COMPARE(datatype) COMPARE(errhandler) COMPARE(file) COMPARE(group)
COMPARE(info) COMPARE(message) COMPARE(op) COMPARE(request) COMPARE(win)

