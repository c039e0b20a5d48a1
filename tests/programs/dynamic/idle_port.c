/* Two ranks meet at a port and then idle, with the port and their link still open. */
#include "dynamic.h"

#include <glob.h>

enum { TRIES = 10 };

/* How often this process's other threads have gone to sleep. */
static long sleeps(size_t *threads) {
    char own[64], line[256];
    long total = 0, count;
    glob_t found;
    snprintf(own, sizeof own, "/proc/self/task/%d/status", getpid());
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t at = 0; at < found.gl_pathc; at++) {
        if (strcmp(found.gl_pathv[at], own) == 0) continue;
        FILE *status = fopen(found.gl_pathv[at], "r");
        CHECK(status);
        while (fgets(line, sizeof line, status))
            if (sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1) total += count;
        fclose(status);
    }
    *threads = found.gl_pathc;
    globfree(&found);
    return total;
}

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
