/* usage: ending MODE [SECONDS], with three ranks or more, in an empty folder that all of them see
 * Ranks reach and leave MPI_Init and MPI_Finalize at odd times. Rank 0 prints "MODE: done". */
#include <sys/resource.h>
#include <sys/wait.h>

#include "ranks.h"

/* The last rank first calls the others while they wait in MPI_Finalize. */
static void call_late(int rank, int size, int seconds) {
    static int got = -1;
    MPI_Request request;
    if (rank == size - 1) {
        sleep(seconds);
        for (int other = 0; other < rank; other++)
            MPI_Ssend(&rank, 1, MPI_INT, other, 0, MPI_COMM_WORLD);
    } else {
        MPI_Irecv(&got, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    MPI_Finalize();
    if (rank < size - 1) CHECK_EQ(got, size - 1);
}

/* The last rank updates the others' windows while they wait in MPI_Finalize. */
static void update_late(int rank, int size, int seconds) {
    static int counter;
    MPI_Win window;
    MPI_Win_create(&counter, sizeof counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == size - 1) {
        sleep(seconds);
        for (int other = 0; other < size; other++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, window);
            MPI_Accumulate(&size, 1, MPI_INT, other, 0, 1, MPI_INT, MPI_SUM, window);
            MPI_Win_unlock(other, window);
        }
    }
    MPI_Finalize();
    CHECK_EQ(counter, size);
}

static void forbid_threads(void) {
    /* The limit does not bind root. */
    if (getuid() == 0) CHECK(setuid(65534) == 0);
    CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) == 0);
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    int seconds = argc > 2 ? atoi(argv[2]) : 1;
    if (!strcmp(mode, "late") && launcher_rank() == 0) sleep(seconds);
    if (!strcmp(mode, "no-start")) forbid_threads();
    if (!strcmp(mode, "exit")) {
        MPI_Session session;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Session_finalize(&session);
    }
    MPI_Init(NULL, NULL);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    if (!strcmp(mode, "late")) {
        call_late(rank, size, seconds);
    } else if (!strcmp(mode, "window")) {
        update_late(rank, size, seconds);
    } else if (!strcmp(mode, "no-threads")) {
        forbid_threads();
        call_late(rank, size, 0);
    } else {
        CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), size);
        MPI_Finalize();
    }
    if (!strcmp(mode, "exit")) {
        if (rank == 1) _exit(0);
        if (rank == 2) execlp("true", "true", NULL);
        if (fork() == 0) exit(0);
        wait(NULL);
        /* A launcher that took the others for failed would end us meanwhile. */
        sleep(seconds);
    } else if (!strcmp(mode, "busy")) { /* Each goes on only after the next has left MPI_Finalize. */
        char name[32];
        sprintf(name, "left.%d", rank);
        raise_flag(name);
        sprintf(name, "left.%d", (rank + 1) % size);
        await_flag(name);
    }
    if (rank == 0) printf("%s: done\n", mode);
    return 0;
}
