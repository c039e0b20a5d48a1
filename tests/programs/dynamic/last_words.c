/* Clients that end at the two edges of a connection: one dies after its root has been introduced
 * but before it has a communicator, and others crash as soon as they have disconnected.
 * usage: last_words server | early PORT | late PORT */
#include "dynamic.h"

enum { LATE_CLIENTS = 10 };

static void stall_then_die(int signal) {
    (void)signal;
    fclose(fopen("stalled", "w"));
    while (access("accepting", F_OK)) usleep(10000);
    sleep(1);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter, world = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    return_errors();
    if (strcmp(argv[1], "server") != 0) {
        if (strcmp(argv[1], "early") == 0 && rank_in(world) == 1) signal(SIGALRM, stall_then_die), alarm(1);
        MPI_Comm_connect(argv[2], MPI_INFO_NULL, 1, world, &inter);
        MPI_Comm_disconnect(&inter);
        raise(SIGKILL);
    }
    if (rank_in(world) == 0) MPI_Open_port(MPI_INFO_NULL, port), puts(port), fflush(stdout);
    while (access("stalled", F_OK)) usleep(10000);
    fclose(fopen("accepting", "w"));
    /* On a busy machine the early client may die without having been introduced. */
    for (int served = 0; served < LATE_CLIENTS;) {
        if (MPI_Comm_accept(port, MPI_INFO_NULL, 0, world, &inter) != MPI_SUCCESS) {
            CHECK_EQ(served, 0);
            continue;
        }
        CHECK_CLASS(MPI_Comm_disconnect(&inter), MPI_SUCCESS);
        served++;
    }
    return MPI_Finalize();
}
