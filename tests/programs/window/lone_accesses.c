/* A put or accumulate that is the only one before each flush asks for its acknowledgement itself.
 * A flush must still complete it and report its failure, and a local flush must not wait for that. */
#include "check.h"

#include <signal.h>
#include <unistd.h>

enum { WORDS = 1000 };

static MPI_Win win;
static MPI_Aint base;
static long memory[WORDS], values[WORDS];

static void put_and_flush(int times) {
    while (times-- > 0) MPI_Put(values, 1, MPI_LONG, 1, base, 1, MPI_LONG, win), MPI_Win_flush(1, win);
}

static void access_target(pid_t target) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    for (long round = 1; round <= 40; round++) {
        int count = round % 3 ? 1 : WORDS;
        for (int word = 0; word < count; word++) values[word] = round;
        if (round % 7 == 0) MPI_Accumulate(values, 1, MPI_LONG, 1, base, 1, MPI_LONG, MPI_REPLACE, win);
        if (round % 2) MPI_Accumulate(values, count, MPI_LONG, 1, base, count, MPI_LONG, MPI_REPLACE, win);
        else MPI_Put(values, count, MPI_LONG, 1, base, count, MPI_LONG, win);
        MPI_Win_flush(1, win);
        long last[] = {count - 1, round};
        MPI_Ssend(last, 2, MPI_LONG, 1, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }

    put_and_flush(3);
    MPI_Put(values, 1, MPI_LONG, 1, base + sizeof memory, 1, MPI_LONG, win);
    CHECK_CLASS(MPI_Win_flush(1, win), MPI_ERR_RMA_RANGE);

    put_and_flush(3);
    kill(target, SIGSTOP);
    usleep(20000);
    values[0] = -1;
    MPI_Put(values, 1, MPI_LONG, 1, base, 1, MPI_LONG, win);
    CHECK_EQ(MPI_Win_flush_local(1, win), MPI_SUCCESS);
    kill(target, SIGCONT);
    CHECK_EQ(MPI_Win_unlock(1, win), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), target = getpid();
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, memory, sizeof memory);
    MPI_Get_address(memory, &base);
    MPI_Bcast(&base, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    MPI_Bcast(&target, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 0) access_target(target);
    for (long last[2] = {0}; rank == 1 && last[1] < 40; MPI_Barrier(MPI_COMM_WORLD)) {
        MPI_Recv(last, 2, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Win_sync(win);
        CHECK_EQ(memory[last[0]], last[1]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) CHECK_EQ(memory[0], -1), puts("ok");
    MPI_Win_free(&win);
    return MPI_Finalize();
}
