/* Each rank calls its own listeners as a stranger would, and then talks to its peers. */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "check.h"

enum { MOST_DESCRIPTORS = 64, SILENT_CALLERS = 600 };

/* A wildcard address, as a destination, means this host. */
static int call(int listener) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    CHECK(getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    int caller = socket(address.ss_family, SOCK_STREAM, 0);
    CHECK(connect(caller, (struct sockaddr *)&address, length) == 0);
    return caller;
}

static void await_hang_up(int caller) {
    char answer[256];
    struct pollfd readable = {caller, POLLIN, 0};
    do CHECK(poll(&readable, 1, 30000) == 1);
    while (read(caller, answer, sizeof answer) > 0);
    close(caller);
}

static void pester(int listener) {
    static char garbage[1 << 16];
    for (int fill = 0; fill < 3; fill++) {
        for (size_t i = 0; i < sizeof garbage; i++) garbage[i] = fill == 2 ? rand() : -fill;
        int caller = call(listener);
        send(caller, garbage, sizeof garbage, MSG_NOSIGNAL);
        await_hang_up(caller);
    }
    close(call(listener));
    /* So many that the first is dropped to make room. The others stay while the job runs. */
    int first = call(listener);
    for (int i = 0; i < SILENT_CALLERS; i++) call(listener);
    await_hang_up(first);
}

int main(int argc, char **argv) {
    int listeners = 0;
    MPI_Init(&argc, &argv);
    for (int fd = 3; fd < MOST_DESCRIPTORS; fd++) {
        int listens = 0;
        socklen_t length = sizeof listens;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens) {
            pester(fd);
            listeners++;
        }
    }
    CHECK_EQ(listeners, 2);
    CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), size_of(MPI_COMM_WORLD));
    return MPI_Finalize();
}
