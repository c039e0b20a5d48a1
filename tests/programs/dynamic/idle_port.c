/* Two ranks meet at a port and then idle, with the port and their link still open. */
#include "dynamic.h"
#include "threads.h"

enum { TRIES = 10 };

static int tcp_port_of(const char *name) {
    int number;
    CHECK(sscanf(name, "ferrule_%*32[0-9a-f]_%d", &number) == 1);
    return number;
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME], second[MPI_MAX_PORT_NAME];
    size_t threads_before, threads;
    MPI_Comm inter;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    sleeps(&threads_before);
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Open_port(MPI_INFO_NULL, second);
    CHECK_EQ(tcp_port_of(port), tcp_port_of(second));
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) inter = accept_at(port, MPI_COMM_SELF);
    else MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);

    /* On a busy machine the service thread may take a while to finish. A timer would never stop. */
    for (int tries = 0;; tries++) {
        usleep(100000);
        long before = sleeps(&threads);
        sleep(1);
        int is_quiet = sleeps(&threads) == before, all_are_quiet;
        MPI_Allreduce(&is_quiet, &all_are_quiet, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        if (all_are_quiet) break;
        CHECK(tries < TRIES);
    }
    CHECK_EQ(threads, threads_before);
    MPI_Comm_disconnect(&inter);
    return MPI_Finalize();
}
