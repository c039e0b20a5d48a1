/* The special arguments of mpi_f08. */
int MPIR_F08_MPI_BOTTOM;
int MPIR_F08_MPI_IN_PLACE;
int __mpi_f08_link_constants_MOD_mpi_buffer_automatic;
int __mpi_f08_link_constants_MOD_mpi_errcodes_ignore;
int __mpi_f08_link_constants_MOD_mpi_unweighted;
int __mpi_f08_link_constants_MOD_mpi_weights_empty;
char __mpi_f08_link_constants_MOD_mpi_argv_null;
char __mpi_f08_link_constants_MOD_mpi_argvs_null;

/* The common blocks of mpif.h, which gfortran aligns to 16 bytes. */
_Alignas(16) MPI_Fint mpipriv1_[2 + MPI_F_STATUS_SIZE];
_Alignas(16) MPI_Fint mpipriv2_[MPI_F_STATUS_SIZE + 1];
_Alignas(16) char mpiprivc_[2];
_Alignas(16) MPI_Fint mpifcmb5_, mpifcmb9_, mpifcmba_;
MPI_Fint *MPI_F_STATUS_IGNORE = &mpipriv1_[2];
MPI_Fint *MPI_F_STATUSES_IGNORE = mpipriv2_;

__attribute__((constructor)) static void initialize(void)
{
    void *blocks[4] = {mpipriv1_, mpipriv2_, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE};
    share_status_blocks("$ORIGIN/ferrule/status-blocks-mpich.so", "mpipriv1_", blocks);
}

/* For binaries that were built with the `use mpi` of MPICH or Intel MPI. gfortran names a module's
 * procedure in the first way, and Intel's compilers in the second. */
#define SIZEOF_RANK(name, bytes)                               \
    FORTRAN_SIZEOF(__mpi_sizeofs_MOD_mpi_sizeof_##name, bytes) \
    FORTRAN_SIZEOF(mpi_sizeofs_mp_mpi_sizeof_##name##_, bytes)
#define SIZEOF(type, bytes) SIZEOF_RANK(type, bytes) SIZEOF_RANK(type##v, bytes)

SIZEOF(ch1, 1) SIZEOF(l4, 4)
SIZEOF(i1, 1) SIZEOF(i2, 2) SIZEOF(i4, 4) SIZEOF(i8, 8)
SIZEOF(r4, 4) SIZEOF(r8, 8) SIZEOF(cx8, 8) SIZEOF(cx16, 16)

SIZEOF(ch, 1) SIZEOF(l, 4) SIZEOF(i, 4) SIZEOF(r, 4) SIZEOF(d, 8) SIZEOF(cx, 8)

/* The operators on that module's typed handles. Intel's .true. is -1. */
#define COMPARE_BY(name, operator)                                                \
    int __mpi_constants_MOD_##name(int *a, int *b) { return *a operator *b; }     \
    int mpi_constants_mp_##name##_(int *a, int *b) { return -(*a operator *b); }
#define COMPARE(kind) COMPARE_BY(kind##eq, ==) COMPARE_BY(kind##neq, !=)

COMPARE(comm) COMPARE(datatype) COMPARE(errhandler) COMPARE(file) COMPARE(group) COMPARE(info)
COMPARE(message) COMPARE(op) COMPARE(request) COMPARE(session) COMPARE(win)

/* Older releases had it called to tell C where the sentinels are. We find them ourselves. */
void mpirinitf_(void) {}
