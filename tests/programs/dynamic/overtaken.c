/* Rank 1 calls rank 0's port first and is stopped. Rank 2 calls later, and is served before it. */
#include "dynamic.h"

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    int pids[3], pid = getpid();
    MPI_Comm inter;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Allgather(&pid, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
    if (rank != 1) sleep(1);
    if (rank == 0) {
        kill(pids[1], SIGSTOP);
        sleep(1);
        for (int expected = 2; expected >= 1; expected--) {
            inter = accept_at(port, MPI_COMM_SELF);
            CHECK_EQ(sum_over(inter, 0), expected);
            MPI_Comm_disconnect(&inter);
            kill(pids[1], SIGCONT);
        }
    } else {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
        sum_over(inter, rank);
        MPI_Comm_disconnect(&inter);
    }
    return MPI_Finalize();
}
