/* Ranks that are stopped, as by a debugger or a scheduler, while others depend on them.
 * usage: stopped callee|caller|reader SECONDS
 *   callee: all others send to rank 0 for the first time while it is stopped
 *   caller: they are stopped in turn, with their calls half made, and rank 0 runs
 *   reader: they have links, and fill them while rank 0 is stopped */
#include <signal.h>

#include "check.h"

enum { PIECE = 100000, PIECES = 200 };

static void mark(const char *name) { fclose(fopen(name, "w")); }

static void await(const char *name) {
    while (access(name, F_OK)) usleep(100000);
}

static int is_stopped(pid_t pid) {
    char path[64], state = 0;
    sprintf(path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

/* Makes the file `stopped` once this process is, and goes on some seconds after the file `until` appears. */
static void stop(const char *stopped, const char *until, int seconds) {
    pid_t pid = getpid();
    if (fork() == 0) {
        while (!is_stopped(pid)) usleep(1000);
        mark(stopped);
        await(until);
        sleep(seconds);
        kill(pid, SIGCONT);
        _exit(0);
    }
    raise(SIGSTOP);
}

int main(int argc, char **argv) {
    static int piece[PIECE / sizeof(int)];
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    int rank = rank_in(world), seconds = atoi(argv[2]), is_caller = strcmp(argv[1], "caller") == 0;
    int pieces = strcmp(argv[1], "reader") == 0 ? PIECES : 1, len = pieces > 1 ? PIECE : sizeof(int);
    if (pieces > 1) MPI_Barrier(world);
    if (rank == 0) stop("stopped", "calling", is_caller ? 0 : seconds);
    else await("stopped");

    for (int at = 0; at < pieces; at++) {
        if (rank != 0) {
            piece[0] = rank + at;
            MPI_Isend(piece, len, MPI_BYTE, 0, 0, world, &request);
            if (is_caller) usleep(200000), stop("calling", "calling", seconds);
            else if (at == 0) mark("calling");
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        for (int from = 1; rank == 0 && from < size_of(world); from++) {
            MPI_Recv(piece, len, MPI_BYTE, from, 0, world, MPI_STATUS_IGNORE);
            CHECK_EQ(piece[0], from + at);
        }
    }
    return MPI_Finalize();
}
