/* A ping-pong of 8 bytes between two ranks of one node. Once warm, callgrind writes a profile of each
 * call of rank 0. The ranks take turns outside MPI, so a message has arrived before its receive
 * starts, and no call waits or sleeps. */
#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <valgrind/callgrind.h>

/* A verbs ring opens during the warm-up. */
enum { WARM_UP = 80, MESSAGES = WARM_UP + 2 * 41 };

static int open_fifo(int reader) {
    char name[32];
    sprintf(name, "turn.%d", reader);
    mkfifo(name, 0600);
    return open(name, O_RDWR);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), peer = 1 - rank;
    int my_turn = open_fifo(rank), peers_turn = open_fifo(peer);
    MPI_Barrier(MPI_COMM_WORLD);
    for (long message = 0; message < MESSAGES; message++) {
        long value = message;
        char token = 0;
        if (message == WARM_UP) CALLGRIND_START_INSTRUMENTATION;
        if (message % 2 == rank) {
            CALLGRIND_ZERO_STATS;
            MPI_Send(&value, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD);
            if (message >= WARM_UP) CALLGRIND_DUMP_STATS_AT("MPI_Send");
            CHECK_EQ(write(peers_turn, &token, 1), 1);
        } else {
            CHECK_EQ(read(my_turn, &token, 1), 1);
            value = -1;
            CALLGRIND_ZERO_STATS;
            MPI_Recv(&value, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (message >= WARM_UP) CALLGRIND_DUMP_STATS_AT("MPI_Recv");
            CHECK_EQ(value, message);
        }
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    return MPI_Finalize();
}
