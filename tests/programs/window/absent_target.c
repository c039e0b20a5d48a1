/* The last rank stays outside MPI until all the others have locked its window, put, got and
 * incremented a counter. It would wait for ever if any of that needed its help. */
#include <stdint.h>

#include "check.h"

enum { INCREMENTS = 50 };
enum { COUNTER, FINISHED, VALUE, WORDS };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), target = size_of(MPI_COMM_WORLD) - 1;
    volatile int64_t *words;
    int64_t one = 1, old, value = 100 + rank;
    MPI_Win win;
    MPI_Win_allocate(WORDS * sizeof one, sizeof one, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
    for (int word = 0; word < WORDS; word++) words[word] = 0;
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
    for (int round = 0; round < INCREMENTS; round++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, COUNTER, MPI_SUM, win);
        MPI_Win_flush(target, win);
    }
    MPI_Win_unlock(target, win);
    MPI_Barrier(MPI_COMM_WORLD);

    if (rank == target) {
        CHECK_EQ(words[COUNTER], INCREMENTS * (target + 1));
        while (words[FINISHED] != target) usleep(1000);
        CHECK(words[VALUE] >= 100);
        puts("ok");
    } else {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        MPI_Put(&value, 1, MPI_INT64_T, target, VALUE, 1, MPI_INT64_T, win);
        MPI_Win_flush(target, win);
        MPI_Get(&old, 1, MPI_INT64_T, target, VALUE, 1, MPI_INT64_T, win);
        MPI_Win_unlock(target, win);
        CHECK_EQ(old, value);
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, FINISHED, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_unlock(target, win);
    }
    MPI_Win_free(&win);
    return MPI_Finalize();
}
