/* In each round, rank 0 falls asleep and gets messages before their receives, from rank 1 and from
 * itself. Once warm, that allocates nothing. For 2 ranks. */
#include "allocations.h"
#include "check.h"

#include <limits.h>

static const int lengths[] = {8, 49, 256, 256, 4000};
enum { MESSAGES = sizeof lengths / sizeof *lengths, LAST = MESSAGES, ROUNDS = 20 };

static char data[4000];

static void send_all(int round) {
    for (int tag = 0; tag < MESSAGES; tag++) {
        memset(data, round + tag, lengths[tag]);
        MPI_Send(data, lengths[tag], MPI_CHAR, 0, tag, MPI_COMM_WORLD);
    }
}

static void receive_all(int round, int source) {
    for (int tag = 0; tag < MESSAGES; tag++) {
        MPI_Recv(data, lengths[tag], MPI_CHAR, source, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < lengths[tag]; at++) CHECK_EQ(data[at], round + tag);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    /* A queue may grow in any one round, so the best counts. */
    long fewest = LONG_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        long before = allocations;
        if (rank == 1) usleep(10000);
        send_all(round);
        if (rank == 1) {
            MPI_Send(NULL, 0, MPI_CHAR, 0, LAST, MPI_COMM_WORLD);
        } else {
            MPI_Recv(NULL, 0, MPI_CHAR, 1, LAST, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int source = 0; source < 2; source++) receive_all(round, source);
        }
        if (allocations - before < fewest) fewest = allocations - before;
    }
    CHECK_EQ(fewest, 0);
    return MPI_Finalize();
}
