/* Rank 1 adds to a counter of its neighbour's, rank 0, many times, and every other rank once. The
 * number of rank 1's work requests then tells whether it went through its adapter. */
#include <stdint.h>

#include "check.h"

enum { INCREMENTS = 300 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    int64_t *counter, one = 1, old;
    MPI_Win win;
    MPI_Win_allocate(sizeof one, sizeof one, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &win);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    for (int round = 0; round < (rank == 1 ? INCREMENTS : 1); round++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, 0, MPI_SUM, win);
        MPI_Win_flush(0, win);
    }
    MPI_Win_unlock(0, win);
    MPI_Win_fence(0, win);
    if (rank == 0) CHECK_EQ(*counter, INCREMENTS + ranks - 1), puts("ok");
    MPI_Win_free(&win);
    return MPI_Finalize();
}
