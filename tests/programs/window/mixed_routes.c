/* Every rank takes turns on every target's words with a put, an accumulate and a get, which may each
 * take another route. A flush or an unlock between two of them must keep their order. */
#include <stdint.h>

#include "check.h"

enum { ROUNDS = 10 };
enum { LOCKED, COUNTER, WORDS };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int ranks = size_of(MPI_COMM_WORLD);
    int64_t *words, one = 1, value, old;
    MPI_Win win;
    MPI_Win_allocate(WORDS * sizeof one, sizeof one, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
    for (int turn = 0; turn < ROUNDS * ranks; turn++) {
        int target = turn % ranks;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, LOCKED, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_flush(target, win);
        MPI_Get(&value, 1, MPI_INT64_T, target, LOCKED, 1, MPI_INT64_T, win);
        MPI_Win_flush(target, win);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, target, LOCKED, 1, MPI_INT64_T, win);
        MPI_Win_flush(target, win);
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, LOCKED, MPI_SUM, win);
        MPI_Win_flush(target, win);
        CHECK_EQ(old, value);
        value += 2;
        MPI_Put(&value, 1, MPI_INT64_T, target, LOCKED, 1, MPI_INT64_T, win);
        MPI_Win_unlock(target, win);

        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, COUNTER, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_unlock(target, win);
    }
    MPI_Win_fence(0, win);
    CHECK_EQ(words[LOCKED], 4 * ROUNDS * ranks);
    CHECK_EQ(words[COUNTER], ROUNDS * ranks);
    MPI_Win_free(&win);
    if (rank_in(MPI_COMM_WORLD) == 0) puts("ok");
    return MPI_Finalize();
}
