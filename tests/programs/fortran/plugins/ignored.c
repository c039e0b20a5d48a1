/* The C half of a plug-in, which is given Fortran's statuses. */
extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
/* Open MPI 4.1 lacks these, so there they are found only at run time. */
extern void *MPI_F08_STATUS_IGNORE __attribute__((weak)), *MPI_F08_STATUSES_IGNORE __attribute__((weak));

void are_ignored_(void *one, void *many, int *flag) {
    *flag = (one == MPI_F_STATUS_IGNORE && many == MPI_F_STATUSES_IGNORE) ||
            (one == MPI_F08_STATUS_IGNORE && many == MPI_F08_STATUSES_IGNORE);
}
