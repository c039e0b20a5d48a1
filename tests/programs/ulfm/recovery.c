/* Prints the milliseconds from a kill until every survivor has a shrunk communicator that works.
 * It builds with any MPI that has ULFM, and needs one node. The argument is the victim's rank. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
    int rank, one = 1, survivors;
    MPI_Comm comm, shrunk;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    for (int round = 0; round < 20; round++) MPI_Barrier(comm);
    double killed = now() + 300;
    MPI_Bcast(&killed, 1, MPI_DOUBLE, 0, comm);
    if (rank == atoi(argv[1])) {
        usleep(1e3 * (killed - now()));
        raise(SIGKILL);
    }
    if (MPI_Barrier(comm) == MPI_SUCCESS) return 1;
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &shrunk);
    MPI_Allreduce(&one, &survivors, 1, MPI_INT, MPI_SUM, shrunk);
    double taken = now() - killed, longest;
    MPI_Reduce(&taken, &longest, 1, MPI_DOUBLE, MPI_MAX, 0, shrunk);
    MPI_Comm_rank(shrunk, &rank);
    if (rank == 0) printf("%.1f ms, %d survivors\n", longest, survivors);
    fflush(stdout);
    return MPI_Finalize();
}
