/* The data and helper functions of Open MPI's ABI. */

#define ATTRIBUTE_FUNCTIONS(prefix, Handle)                                               \
    COPY_FUNCTION(prefix##DUP_FN, Handle, 1)                                              \
    COPY_FUNCTION(prefix##NULL_COPY_FN, Handle, 0)                                        \
    int prefix##NULL_DELETE_FN(Handle object, int keyval, void *value, void *extra_state) \
    {                                                                                     \
        return MPI_SUCCESS;                                                               \
    }

ATTRIBUTE_FUNCTIONS(OMPI_C_MPI_, MPI_Comm)
ATTRIBUTE_FUNCTIONS(OMPI_C_MPI_COMM_, MPI_Comm)
ATTRIBUTE_FUNCTIONS(OMPI_C_MPI_TYPE_, MPI_Datatype)
ATTRIBUTE_FUNCTIONS(OMPI_C_MPI_WIN_, MPI_Win)

/* Datatypes in Open MPI's headers that we lack. Using one is an error. */
OBJECT(ompi_mpi_ldblcplex, 512);
OBJECT(ompi_mpi_c_short_float_complex, 512);
OBJECT(ompi_mpi_cxx_sfltcplex, 512);

/* Fortran's special arguments, each a common block. */
int mpi_fortran_bottom_;
int mpi_fortran_in_place_;
int mpi_fortran_errcodes_ignore_;
int mpi_fortran_unweighted_;
int mpi_fortran_weights_empty_;
char mpi_fortran_argv_null_;
char mpi_fortran_argvs_null_;
MPI_F08_status mpi_fortran_status_ignore_;
MPI_F08_status mpi_fortran_statuses_ignore_;

MPI_Fint *MPI_F_STATUS_IGNORE = (MPI_Fint *)&mpi_fortran_status_ignore_;
MPI_Fint *MPI_F_STATUSES_IGNORE = (MPI_Fint *)&mpi_fortran_statuses_ignore_;
MPI_F08_status *MPI_F08_STATUS_IGNORE = &mpi_fortran_status_ignore_;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = &mpi_fortran_statuses_ignore_;

