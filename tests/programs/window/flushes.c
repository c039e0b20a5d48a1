/* flushes COUNT: rank 0 puts a word to rank 1 and completes it, COUNT times in each of four ways. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), count = atoi(argv[1]), *word;
    MPI_Win win;
    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &win);
    for (int number = 1; rank == 0 && number <= 4 * count; number++) {
        if (number % 2) MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, win);
        else MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        MPI_Put(&number, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
        if (number % 4 == 1) MPI_Win_flush(1, win);
        if (number % 4 == 2) MPI_Win_flush_all(win);
        if (number % 2) MPI_Win_unlock(1, win);
        else MPI_Win_unlock_all(win);
    }
    MPI_Win_fence(0, win);
    if (rank == 1) CHECK_EQ(*word, 4 * count), puts("ok");
    MPI_Win_free(&win);
    return MPI_Finalize();
}
