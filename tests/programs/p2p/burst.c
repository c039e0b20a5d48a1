/* Rank 0 sends bursts of short messages, and after each stays outside MPI until all have arrived. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int burst = 1; burst < 300000; burst *= 3) {
        /* The receiver is late, so the longest bursts fill the socket. */
        if (rank == 1) usleep(burst / 2);
        for (int sent = 0; sent < burst; sent++) {
            int numbers[300] = {sent}, count = sent % 100 == 99 ? 300 : 1 + sent % 20;
            if (rank == 0) MPI_Send(numbers, count, MPI_INT, 1, 0, MPI_COMM_WORLD);
            else numbers[0] = -1, MPI_Recv(numbers, count, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(numbers[0], sent);
        }
        if (rank == 1) fclose(fopen("arrived", "w"));
        while (rank == 0 && unlink("arrived") != 0) usleep(100);
    }
    return MPI_Finalize();
}
