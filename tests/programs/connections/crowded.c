/* Strangers keep calling rank 0, which has few descriptors, while its peers call it too. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "check.h"

enum { MOST_DESCRIPTORS = 64, LIMIT = 100, HELD = 300 };

/* Calls our own listener without end, and says nothing. A wildcard address means this host. */
static pid_t flood(int listener, int started) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    CHECK(getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    pid_t parent = getpid(), child = fork();
    int held[HELD];
    for (int call = 0; child == 0; call++) {
        if (getppid() != parent) _exit(0);
        if (call >= HELD) close(held[call % HELD]), usleep(500);
        if (call == HELD) CHECK(write(started, "", 1) == 1);
        held[call % HELD] = socket(address.ss_family, SOCK_STREAM, 0);
        connect(held[call % HELD], (struct sockaddr *)&address, length);
    }
    return child;
}

int main(int argc, char **argv) {
    pid_t strangers[2];
    int count = 0, started[2], value;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    if (rank != 0) {
        while (access("flooded", F_OK)) usleep(10000);
        MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        return MPI_Finalize();
    }
    CHECK(pipe(started) == 0);
    for (int fd = 3; fd < MOST_DESCRIPTORS && count < 2; fd++) {
        int listens = 0;
        socklen_t length = sizeof listens;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens)
            strangers[count++] = flood(fd, started[1]);
    }
    CHECK_EQ(count, 2);
    FILE *mark = fopen("flooding", "w");
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}) == 0);
    for (int at = 0; at < count; at++) CHECK(read(started[0], &value, 1) == 1);
    CHECK(mark && rename("flooding", "flooded") == 0);
    for (int from = 1; from < size_of(MPI_COMM_WORLD); from++) {
        MPI_Recv(&value, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(value, from);
    }
    for (int at = 0; at < count; at++) kill(strangers[at], SIGKILL), waitpid(strangers[at], NULL, 0);
    return MPI_Finalize();
}
