/* usage: hang HOW
 * Gets stuck in that way. */
#include "check.h"

static void receive(int source, int tag, MPI_Comm comm) {
    MPI_Recv(NULL, 0, MPI_INT, source, tag, comm, MPI_STATUS_IGNORE);
}

/* Each rank is stuck in a way of its own. */
static void be_various(int rank) {
    MPI_Comm halo;
    MPI_Request request;
    int done = 0;
    MPI_Comm_dup(MPI_COMM_WORLD, &halo);
    MPI_Comm_set_name(halo, "halo");
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 7, MPI_COMM_WORLD);
    puts("stuck");
    fflush(stdout);
    switch (rank) {
    case 0: pause(); break;
    case 1: receive(0, 8, MPI_COMM_WORLD); break;
    case 2: MPI_Ssend(NULL, 0, MPI_INT, 1, 3, halo); break;
    case 3: MPI_Probe(MPI_ANY_SOURCE, 4, halo, MPI_STATUS_IGNORE); break;
    case 4:
        MPI_Irecv(NULL, 0, MPI_INT, 0, 5, halo, &request);
        while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    if (strcmp(argv[1], "ring") == 0) receive((rank + 1) % size, 1, MPI_COMM_WORLD);
    if (strcmp(argv[1], "barrier") == 0 && rank > 0) MPI_Barrier(MPI_COMM_WORLD);
    if (strcmp(argv[1], "various") == 0) be_various(rank);
    return MPI_Finalize();
}
