/* Repeats one step of the short-message path on rank 0, in such a way that it never has to wait.
 * It counts allocations itself, and tells callgrind when to count instructions.
 * usage: short_messages MPI_Send|MPI_Recv|MPI_Isend|MPI_Irecv */
#include "allocations.h"
#include "check.h"

#include <fcntl.h>
#include <valgrind/callgrind.h>

/* Fewer than a ring holds. The last round counts, and the others warm up. */
enum { MESSAGES = 100, ROUNDS = 3 };

static double values[MESSAGES];

static void transfer(int sends, int blocks, int peer) {
    MPI_Request requests[MESSAGES];
    for (int at = 0; at < MESSAGES; at++) {
        double *value = &values[at];
        if (sends && blocks) MPI_Send(value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
        else if (sends) MPI_Isend(value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[at]);
        else if (blocks) MPI_Recv(value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else MPI_Irecv(value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[at]);
    }
    if (!blocks) MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), blocks = strstr(argv[1], "_I") == NULL;
    int sends = (strstr(argv[1], "end") != NULL) == (rank == 0);
    for (int round = 1; round <= ROUNDS; round++) {
        int counts = rank == 0 && round == ROUNDS;
        for (int at = 0; at < MESSAGES; at++) values[at] = sends ? round + at : 0;
        MPI_Barrier(MPI_COMM_WORLD);
        /* The receiver stays out of MPI until all is sent, which a file tells it. */
        if (!sends) {
            close(creat("idle", 0600));
            while (unlink("sent") != 0) usleep(1000);
        } else {
            while (unlink("idle") != 0) usleep(1000);
        }
        long before = allocations;
        if (counts) CALLGRIND_TOGGLE_COLLECT;
        transfer(sends, blocks, 1 - rank);
        if (counts) CALLGRIND_TOGGLE_COLLECT;
        if (counts) CHECK_EQ(allocations - before, 0);
        if (sends) close(creat("sent", 0600));
        CHECK_EQ(values[MESSAGES - 1], round + MESSAGES - 1);
    }
    return MPI_Finalize();
}
