/* The C half of a plug-in, which is given Fortran's statuses. */
extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

void are_ignored_(void *one, void *many, int *flag) {
    *flag = (one == MPI_F_STATUS_IGNORE && many == MPI_F_STATUSES_IGNORE) ||
            (one == MPI_F08_STATUS_IGNORE && many == MPI_F08_STATUSES_IGNORE);
}
