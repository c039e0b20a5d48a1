/* A server of several ranks whose first clients are killed, at different moments.
 * usage: survivor server | victim MICROSECONDS | client | publisher | finder PORT */
#include "dynamic.h"

enum { MOMENTS = 3 };

/* The calls in which a victim leaves the server waiting. */
static int converse(MPI_Comm inter, int moment, int is_server) {
    static char bytes[1 << 20];
    int one = 1, sum;
    if (moment == 0) return MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
    if (moment == 1) return MPI_Barrier(inter);
    if (is_server) return MPI_Recv(bytes, sizeof bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE);
    return MPI_Send(bytes, sizeof bytes, MPI_BYTE, rank_in(inter), 0, inter);
}

static void serve(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    if (rank_in(MPI_COMM_WORLD) == 0) open_by_name("survivor", port);
    for (int moment = 0; moment < MOMENTS; moment++) {
        /* The victim may be dead before the accept has returned. */
        if (MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter) != MPI_SUCCESS) continue;
        CHECK(converse(inter, moment, 1) != MPI_SUCCESS);
        MPI_Comm_disconnect(&inter);
        CHECK(inter == MPI_COMM_NULL);
    }
    inter = accept_at(port, MPI_COMM_WORLD);
    for (int moment = 0; moment < MOMENTS; moment++) CHECK_CLASS(converse(inter, moment, 1), MPI_SUCCESS);
    CHECK_CLASS(MPI_Comm_disconnect(&inter), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Init(&argc, &argv);
    return_errors();
    if (strcmp(argv[1], "server") == 0) {
        serve();
    } else if (strcmp(argv[1], "victim") == 0) {
        connect_by_name("survivor", MPI_COMM_WORLD);
        usleep(atoi(argv[2]));
        raise(SIGKILL);
    } else if (strcmp(argv[1], "client") == 0) {
        MPI_Comm inter = connect_by_name("survivor", MPI_COMM_WORLD);
        for (int moment = 0; moment < MOMENTS; moment++) CHECK_CLASS(converse(inter, moment, 0), MPI_SUCCESS);
        CHECK_CLASS(MPI_Comm_disconnect(&inter), MPI_SUCCESS);
    } else if (strcmp(argv[1], "publisher") == 0) {
        open_by_name("orphan", port);
        puts(port);
        fflush(stdout);
        raise(SIGKILL);
    } else {
        MPI_Comm inter;
        CHECK_SAYS(MPI_Lookup_name("orphan", MPI_INFO_NULL, port), MPI_ERR_NAME, "has ended");
        CHECK_CLASS(MPI_Comm_connect(argv[2], MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT);
        open_by_name("orphan", port);
    }
    return MPI_Finalize();
}
