/* Rank 1 sends one number to rank 0, which prints it. With an argument both then stay. */
#include "check.h"

int number = 1;

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (rank_in(MPI_COMM_WORLD) == 1) {
        MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(&number, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("received %d\n", number);
        fflush(stdout);
    }
    if (argc > 1) pause();
    return MPI_Finalize();
}
