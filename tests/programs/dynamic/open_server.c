/* Serves the example client, whichever user runs it.
 * usage: open_server CLIENTS */
#include "dynamic.h"

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Init(&argc, &argv);
    MPI_Open_port(info_of("ferrule_any_user", "true"), port);
    puts(port);
    fflush(stdout);
    for (int served = 0; served < atoi(argv[1]); served++) {
        int sum;
        MPI_Comm client = accept_at(port, MPI_COMM_WORLD);
        MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, MPI_ROOT, client);
        CHECK_EQ(sum, 1);
        MPI_Comm_disconnect(&client);
    }
    return MPI_Finalize();
}
