/* The standard ABI needs no data. These are for a Fortran library on top of it to set. */

MPI_Fint *MPI_F_STATUS_IGNORE;
MPI_Fint *MPI_F_STATUSES_IGNORE;
MPI_F08_status *MPI_F08_STATUS_IGNORE;
MPI_F08_status *MPI_F08_STATUSES_IGNORE;

