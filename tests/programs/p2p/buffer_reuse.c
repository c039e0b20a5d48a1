/* The attached buffer has room for one message. A barrier shows that the last one was received, but the news of that
 * lies behind many short messages. */
#include "check.h"

enum { LEN = 1000000, MOST_SHORT = 2000 };
static char data[LEN], room[LEN + MPI_BSEND_OVERHEAD];
static MPI_Request requests[MOST_SHORT];

int main(int argc, char **argv) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Buffer_attach(room, sizeof room);
    for (int i = 0; i < 20; i++) MPI_Barrier(world); /* so that barriers go through shared memory */
    for (int count = 1; count <= MOST_SHORT; count *= 2) {
        for (int round = 1; round <= 2; round++) {
            if (rank_in(world) == 0) {
                memset(data, round, LEN);
                CHECK_CLASS(MPI_Bsend(data, LEN, MPI_BYTE, 1, 0, world), MPI_SUCCESS);
                usleep(5000);
            } else {
                if (round == 1) {
                    MPI_Probe(0, 0, world, MPI_STATUS_IGNORE);
                    for (int i = 0; i < count; i++) MPI_Isend(NULL, 0, MPI_INT, 0, 1, world, &requests[i]);
                }
                MPI_Recv(data, LEN, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
                CHECK(data[0] == round && data[LEN - 1] == round);
            }
            MPI_Barrier(world);
        }
        if (rank_in(world) == 1) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; rank_in(world) == 0 && i < count; i++) MPI_Recv(NULL, 0, MPI_INT, 1, 1, world, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    puts("ok");
}
