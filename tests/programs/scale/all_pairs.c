/* usage: all_pairs BYTES...     Every rank exchanges a message of each length with every other.
 * It prints the most descriptors and TCP connections that a rank has afterwards. */
#include "check.h"
#include <netinet/in.h>
#include <sys/socket.h>

static unsigned char byte(int from, int to, int round, long at) {
    return (unsigned char)(from * 31 + to * 7 + round + at % 251);
}

static int tcp_connections(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct sockaddr_in6 peer;
        socklen_t len = sizeof peer;
        count += getpeername(descriptor, (struct sockaddr *)&peer, &len) == 0 && peer.sin6_family != AF_UNIX;
    }
    return count;
}

/* The receives are posted late and from the last peer down, so long messages wait for them. */
static void exchange(int rank, int size, int round, long len) {
    unsigned char *out = malloc(size * len + 1), *in = malloc(len + 1);
    MPI_Request *sends = malloc(size * sizeof *sends);
    for (int step = 0; step < size; step++) {
        int to = (rank + step) % size;
        for (long at = 0; at < len; at++) out[to * len + at] = byte(rank, to, round, at);
        MPI_Isend(out + to * len, len, MPI_BYTE, to, 0, MPI_COMM_WORLD, &sends[to]);
    }
    for (int from = size - 1; from >= 0; from--) {
        MPI_Recv(in, len, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (long at = 0; at < len; at++) CHECK_EQ(in[at], byte(from, rank, round, at));
    }
    MPI_Waitall(size, sends, MPI_STATUSES_IGNORE);
    free(out), free(in), free(sends);
}

static void access_all(int rank, int size) {
    int *cells = calloc(size + 1, sizeof *cells), *got = calloc(size, sizeof *got), one = 1;
    MPI_Win window;
    MPI_Win_create(cells, (size + 1) * sizeof *cells, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int to = 0; to < size; to++) {
        MPI_Put(&rank, 1, MPI_INT, to, rank, 1, MPI_INT, window);
        MPI_Accumulate(&one, 1, MPI_INT, to, size, 1, MPI_INT, MPI_SUM, window);
    }
    MPI_Win_flush_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int from = 0; from < size; from++) MPI_Get(&got[from], 1, MPI_INT, from, size, 1, MPI_INT, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int peer = 0; peer < size; peer++) CHECK(cells[peer] == peer && got[peer] == size);
    free(cells), free(got);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    for (int round = 1; round < argc; round++) {
        if (strcmp(argv[round], "window") == 0) access_all(rank, size);
        else exchange(rank, size, round, atol(argv[round]));
    }
    /* A handshake or a check has a socket for a while, so the least of several looks counts. A lost
     * packet of TCP's own handshake costs seconds, and a move to a new link needs progress. */
    int held[2] = {open_descriptors(), tcp_connections()}, most[2];
    for (int look = 0, found; look < 300 && held[1] > 0 && getenv("AWAIT_NO_SOCKET"); look++) {
        usleep(100000);
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        held[1] = tcp_connections();
    }
    MPI_Reduce(held, most, 2, MPI_INT, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks: %d descriptors, %d TCP connections\n", size, most[0], most[1]);
    return MPI_Finalize();
}
