/* The data and helper functions of MPICH's ABI. */

COPY_FUNCTION(MPIR_Dup_fn, MPI_Comm, 1)

MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];
MPI_F08_status *MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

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

