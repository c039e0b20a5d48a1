/* One look at a long list of requests takes all the messages that are there. */
#include "check.h"

enum { REQUESTS = 4000, SENT = 200 };

int main(int argc, char **argv) {
    static MPI_Request requests[REQUESTS];
    static int values[REQUESTS], indices[REQUESTS];
    MPI_Init(&argc, &argv);
    int is_sender = rank_in(MPI_COMM_WORLD) == 0, count;
    for (int i = 0; i < REQUESTS && !is_sender; i++) MPI_Irecv(values + i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, requests + i);
    MPI_Barrier(MPI_COMM_WORLD);
    if (is_sender) {
        while (access("listening", F_OK)) usleep(1000);
        for (int i = 0; i < REQUESTS; i++) {
            if (i == SENT) fclose(fopen("sent", "w"));
            MPI_Send(&i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        }
    } else {
        fclose(fopen("listening", "w"));
        while (access("sent", F_OK)) usleep(1000);
        MPI_Testsome(REQUESTS, requests, &count, indices, MPI_STATUSES_IGNORE);
        CHECK(count >= SENT);
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(values[REQUESTS - 1], REQUESTS - 1);
    }
    MPI_Finalize();
}
