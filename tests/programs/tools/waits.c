/* usage: waits HOW
 * Two ranks that look as if they waited for each other for good, or that compute. */
#include <pthread.h>

#include "check.h"

static void receive(int source) {
    MPI_Recv(NULL, 0, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void *stay(void *unused) {
    for (;;) pause();
}

__attribute__((noinline)) void take_turns(int rank) {
    for (int turn = 0;; turn = !turn) {
        if (turn != rank) {
            receive(!rank);
        } else {
            usleep(400000);
            MPI_Send(NULL, 0, MPI_INT, !rank, 0, MPI_COMM_WORLD);
        }
    }
}

/* Reading the stack must not cut the sleep short. */
__attribute__((noinline)) void compute(void) {
    puts("computing");
    fflush(stdout);
    sleep(1000);
    puts("woken");
}

int main(int argc, char **argv) {
    int provided;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    int rank = rank_in(MPI_COMM_WORLD);
    if (strcmp(argv[1], "turns") == 0) take_turns(rank);
    if (strcmp(argv[1], "thread") == 0 && rank == 1) pthread_create(&thread, NULL, stay, NULL);
    if (strcmp(argv[1], "compute") == 0 && rank == 0) compute();
    receive(rank == 0);
    return MPI_Finalize();
}
