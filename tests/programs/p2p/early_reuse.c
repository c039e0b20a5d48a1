/* Short send buffers change before the wait. The standard forbids that, but programs whose local variables go out of
 * scope do it, and other MPIs give them the right values. */
#include "check.h"

enum { MOST_RANKS = 16 };

int main(int argc, char **argv) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    int rank = rank_in(world), size = size_of(world), counts[MOST_RANKS], places[MOST_RANKS];
    long mine[MOST_RANKS], got[MOST_RANKS];

    /* The first message, which has to wait for a connection. */
    mine[0] = 100 + rank;
    MPI_Isend(mine, 1, MPI_LONG, (rank + 1) % size, 0, world, &request);
    mine[0] = 0;
    MPI_Recv(got, 1, MPI_LONG, (rank + size - 1) % size, 0, world, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(got[0], 100 + (rank + size - 1) % size);

    for (int round = 0; round < 60; round++) {
        long expected = 100 * size;
        for (int i = 0; i < size; i++) mine[i] = 100, counts[i] = 1, places[i] = size - 1 - i;
        switch (round % 6) {
        case 0: MPI_Iexscan(mine, got, 1, MPI_LONG, MPI_SUM, world, &request), expected = 100 * rank; break;
        case 1: MPI_Iscan(mine, got, 1, MPI_LONG, MPI_SUM, world, &request), expected = 100 * (rank + 1); break;
        case 2: MPI_Iallreduce(mine, got, 1, MPI_LONG, MPI_SUM, world, &request); break;
        case 3: MPI_Ireduce_scatter_block(mine, got, 1, MPI_LONG, MPI_SUM, world, &request); break;
        case 4: MPI_Iallgather(mine, 1, MPI_LONG, got, 1, MPI_LONG, world, &request), expected = 100; break;
        case 5:
            mine[size - 1 - rank] = expected = 7;
            MPI_Ialltoallv(mine, counts, places, MPI_LONG, got, counts, places, MPI_LONG, world, &request);
        }
        memset(mine, 0, sizeof mine);
        CHECK_EQ(sum_over(world, 1), size);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (round % 6 < 4 && expected > 0) CHECK_EQ(got[0], expected);
        for (int i = 0; round % 6 >= 4 && i < size; i++) CHECK_EQ(got[i], i == size - 1 - rank ? expected : 100);
    }
    MPI_Finalize();
    puts("ok");
}
