/* steady COUNT: a ping-pong of 8 bytes that allocates nothing once it is warm. */
#include "allocations.h"
#include "check.h"

/* It tests in a loop, since on emulated machines a wait would often fall asleep. */
static void receive(long *value, int peer) {
    MPI_Request request;
    MPI_Irecv(value, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int count = atoi(argv[1]), rank = rank_in(MPI_COMM_WORLD);
    for (long number = 0, warm_from = 200, value; number < 2 * count; number++) {
        long before = number == 200 ? allocations = 0 : allocations;
        double start = MPI_Wtime();
        if (number % 2 == rank) {
            MPI_Send(&number, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            receive(&value, 1 - rank);
            CHECK_EQ(value, number);
        }
        /* A link that stands still is probed and gives back memory, and must get warm again. */
        if (MPI_Wtime() - start > 0.1) warm_from = number + 20;
        if (number < warm_from) allocations = before;
        /* The last message may have a farewell on its heels. */
        if (number == 2 * count - 3) CHECK_EQ(allocations, 0);
    }
    return MPI_Finalize();
}
