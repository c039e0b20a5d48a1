/* After so many quick messages that their calls are sampled, rank 1 is late for ten more. */
#include "check.h"

enum { QUICK = 20000, LATE = 10 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), value = 0;
    for (int round = 0; round < QUICK; round++) {
        MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < LATE; round++) {
        if (rank == 1) usleep(50000), MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
