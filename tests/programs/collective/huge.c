/* Collectives on more than 4 GiB, by shared memory and by schedule. For 2 ranks. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const MPI_Count count = (1L << 29) + 1001;
    double *data = calloc(count, sizeof *data);
    CHECK(data);
    MPI_Request request;
    for (MPI_Count at = 0; rank_in(MPI_COMM_WORLD) == 1 && at < count; at += 1000) data[at] = at;
    MPI_Bcast_c(data, count * sizeof *data, MPI_BYTE, 1, MPI_COMM_WORLD);
    MPI_Allreduce_c(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Iallreduce_c(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (MPI_Count at = 0; at < count; at += 1000) CHECK_EQ(data[at], 4 * at);
    MPI_Finalize();
}
