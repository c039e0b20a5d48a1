/* A ping-pong of 8 bytes for scripts/verbs-instructions. Rank 0 is the one that is counted. Its
 * answer has arrived before it posts the receive, and rank 1 only tests, so neither ever sleeps
 * inside MPI and the rings stay open. */
#include <mpi.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

int main(int argc, char **argv) {
    int rank;
    long value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 100; round++) {
        if (rank == 0) {
            CALLGRIND_ZERO_STATS;
            MPI_Send(&value, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
            CALLGRIND_DUMP_STATS_AT("MPI_Send");
            usleep(50000);
            MPI_Recv(&value, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CALLGRIND_DUMP_STATS_AT("MPI_Recv");
        } else {
            MPI_Request request;
            MPI_Irecv(&value, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, &request);
            for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            MPI_Send(&value, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
