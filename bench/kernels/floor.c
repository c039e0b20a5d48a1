/* What the machine can do with no MPI in the way. */
#include "kernel.h"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, ROUND_TRIPS = 256, SPINS_PER_YIELD = 1 << 14 };

/* A flag for each direction, far enough apart not to be fetched together. */
static struct { _Alignas(256) atomic_uint turn; } *flags;

void open_cache_line(MPI_Comm comm) {
    int rank, ranks, file = -1;
    char name[64];
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    if (ranks < 2) return;
    snprintf(name, sizeof name, "/ferrule-bench-%d-%.0f", getpid(), now() * 1e6);
    if (rank == 0) {
        file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        CHECK(file >= 0 && ftruncate(file, PAGE) == 0);
    }
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, comm);
    if (rank == 1) file = shm_open(name, O_RDWR, 0);
    int on_one_node = file >= 0;
    MPI_Bcast(&on_one_node, 1, MPI_INT, 1, comm);
    MPI_Barrier(comm);
    if (rank == 0) shm_unlink(name);
    if (rank < 2 && on_one_node) {
        flags = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        CHECK(flags != MAP_FAILED);
    }
}

static void await_turn(int from, unsigned turn) {
    for (unsigned spins = 1; atomic_load(&flags[from].turn) != turn; spins++)
        if (spins % SPINS_PER_YIELD == 0) sched_yield();
}

static void round_trip(int rank) {
    static unsigned turn;
    turn++;
    if (rank == 1) await_turn(0, turn);
    atomic_store_explicit(&flags[rank].turn, turn, memory_order_release);
    if (rank == 0) await_turn(1, turn);
}

double cross_cache_line(int rank) {
    if (!flags) return 0;
    Batch batch = {.iterations = ROUND_TRIPS};
    TIMED(&batch, round_trip(rank));
    return batch.seconds / ROUND_TRIPS / 2;
}

static void cache_line(Batch *batch) {
    if (batch->rank > 1) return;
    CHECK(flags != NULL);
    batch->operations = 2;
    TIMED(batch, round_trip(batch->rank));
}

static unsigned char *page_in(unsigned char *bytes) { return bytes + -(uintptr_t)bytes % PAGE; }

static void copy(Batch *batch) {
    if (batch->rank > 0) return;
    /* Some processors copy many times slower between addresses that lie differently in their pages. */
    unsigned char *out = page_in(outgoing(batch->size + PAGE)), *in = page_in(incoming(batch->size + PAGE));
    void *(*volatile opaque_copy)(void *, const void *, size_t) = memcpy;
    fill(out, batch->size, batch->seed);
    TIMED(batch, opaque_copy(in, out, batch->size));
    CHECK(holds(in, batch->size, batch->seed));
}

/* Over the loopback interface. */
static int connect_pair(const Batch *batch) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int end = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(flags != NULL && setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    if (batch->rank == 1) {
        MPI_Recv(&address, length, MPI_BYTE, 0, 0, batch->comm, MPI_STATUS_IGNORE);
        CHECK(connect(end, (struct sockaddr *)&address, length) == 0);
        return end;
    }
    CHECK(bind(end, (struct sockaddr *)&address, length) == 0 && listen(end, 1) == 0);
    CHECK(getsockname(end, (struct sockaddr *)&address, &length) == 0);
    MPI_Send(&address, length, MPI_BYTE, 1, 0, batch->comm);
    return accept(end, NULL, NULL);
}

static void move(int end, unsigned char *bytes, size_t size, int sending) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = sending ? send(end, bytes + done, size - done, MSG_DONTWAIT)
                                : recv(end, bytes + done, size - done, MSG_DONTWAIT);
        CHECK(moved > 0 || (moved < 0 && errno == EAGAIN));
        if (moved > 0) done += moved;
    }
}

static void bare_socket(Batch *batch) {
    static int end = -1;
    if (batch->rank > 1) return;
    if (end < 0) end = connect_pair(batch);
    size_t size = batch->size;
    unsigned char *out = outgoing(size), *in = incoming(size);
    int first = batch->rank == 0;
    fill(out, size, batch->seed);
    batch->operations = 2;
    TIMED(batch, move(end, first ? out : in, size, first); move(end, first ? in : out, size, !first));
    CHECK(holds(in, size, batch->seed));
}

const Kernel FLOOR_KERNELS[] = {
    {"cache-line", cache_line}, {"memcpy", copy}, {"socket", bare_socket}, {0}};
