/* The last rank spins in its own code while the others lock its window, accumulate, get and unlock.
 * It would spin for ever if any of that waited for it to call MPI. */
#include <stdint.h>

#include "threads.h"

enum { ROUNDS = 6, LONG = 1 << 17, TRIES = 10 };
enum { COUNTER, FINISHED, ARRAY, WORDS = ARRAY + LONG };

static int64_t memory[WORDS], operand[LONG], result[LONG];

static void access_target(MPI_Win win, int target, int round) {
    int64_t one = 1, counter;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT64_T, target, COUNTER, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Accumulate(operand, LONG, MPI_INT64_T, target, ARRAY, LONG, MPI_INT64_T, MPI_SUM, win);
    MPI_Win_flush(target, win);
    MPI_Get(&counter, 1, MPI_INT64_T, target, COUNTER, 1, MPI_INT64_T, win);
    MPI_Get(result, LONG, MPI_INT64_T, target, ARRAY, LONG, MPI_INT64_T, win);
    MPI_Win_unlock(target, win);
    CHECK(counter > round * target && counter <= (round + 1) * target);
    for (int at = 0; at < LONG; at++) CHECK_EQ(result[at], counter * at);
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT64_T, target, FINISHED, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Win_unlock(target, win);
}

/* Whether the library's threads stayed asleep for half a second, while the first rank was outside
 * MPI, and the others were too or were waiting for it. */
static int is_quiet(int others_wait) {
    size_t threads;
    int is_outside = !others_wait || rank_in(MPI_COMM_WORLD) == 0, ours, all;
    /* The pauses on both sides keep other ranks' messages out of the half second. */
    usleep(200000);
    long before = sleeps(&threads);
    if (is_outside) usleep(500000);
    long after = sleeps(&threads);
    if (is_outside) usleep(200000);
    MPI_Barrier(MPI_COMM_WORLD);
    /* Entering the barrier wakes them a few times. A timer would do so a hundred times. */
    ours = others_wait ? sleeps(&threads) - before < 20 : after == before;
    MPI_Allreduce(&ours, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return all;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), target = size_of(MPI_COMM_WORLD) - 1;
    volatile int64_t *finished = &memory[FINISHED];
    MPI_Win win;
    for (int at = 0; at < LONG; at++) operand[at] = at;
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &win);

    for (int round = 0; round < ROUNDS; round++) {
        /* The target has just left MPI, has been asleep in it, or has been away for long. */
        if (round % 3 == 1 && rank != target) usleep(20000);
        MPI_Barrier(MPI_COMM_WORLD);
        if (round % 3 == 2 && rank != target) usleep(20000);
        if (rank != target) access_target(win, target, round);
        else while (*finished != (round + 1) * target) {}
    }
    /* On a busy machine the service thread may take a while to finish. */
    for (int others_wait = 0; others_wait < 2; others_wait++)
        for (int tries = 0; !is_quiet(others_wait); tries++) CHECK(tries < TRIES);
    MPI_Win_free(&win);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
