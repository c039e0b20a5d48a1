/* Kernels that make or meet other jobs. */
#include "kernel.h"
#include <sched.h>

/* Returns the merge of the two sides, in which the parent is rank 0. */
static MPI_Comm merge(MPI_Comm inter, int is_child) {
    MPI_Comm both;
    int ranks;
    MPI_Intercomm_merge(inter, is_child, &both);
    MPI_Comm_size(both, &ranks);
    CHECK(ranks == 2);
    return both;
}

static MPI_Comm spawn_child(const Batch *batch) {
    MPI_Comm child;
    MPI_Comm_spawn(batch->program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child,
                   MPI_ERRCODES_IGNORE);
    return child;
}

/* Runs the parent's batch, if it has iterations, and then leaves. */
static void play_and_part(Batch *batch, MPI_Comm inter, MPI_Comm both) {
    MPI_Bcast(batch, sizeof *batch, MPI_BYTE, 0, both);
    batch->comm = both;
    MPI_Comm_rank(both, &batch->rank);
    if (batch->iterations > 0) {
        cpu_set_t allowed;
        CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
        pin(batch->rank, 2);
        for (int round = 0; round < 4; round++) ping_pong(batch);
        CHECK(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
    }
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&inter);
}

void serve_parent(MPI_Comm parent) {
    Batch batch;
    play_and_part(&batch, parent, merge(parent, 1));
}

/* Spawning one child and merging with it. */
static void spawn(Batch *batch) {
    for (long left = batch->iterations; left > 0; left--) {
        double start = now();
        MPI_Comm child = spawn_child(batch), both = merge(child, 0);
        batch->seconds += now() - start;
        play_and_part(&(Batch){.iterations = 0}, child, both);
    }
}

static void latency_to_child(Batch *batch) {
    Batch played = *batch;
    MPI_Comm child = spawn_child(batch);
    play_and_part(&played, child, merge(child, 0));
    batch->seconds = played.seconds;
    batch->operations = played.operations;
}

static void meet_and_part(const Batch *batch, const char *port) {
    MPI_Comm inter;
    int ranks;
    (batch->rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
    MPI_Comm_remote_size(inter, &ranks);
    CHECK(ranks == 1);
    MPI_Comm_disconnect(&inter);
}

/* Accept, connect and disconnect between ranks 0 and 1. */
static void meet(Batch *batch) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (batch->rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, batch->comm);
    if (batch->rank < 2) TIMED(batch, meet_and_part(batch, port));
    if (batch->rank == 0) MPI_Close_port(port);
}

const Kernel DYNAMIC_KERNELS[] = {
    {"spawn", spawn}, {"spawned-latency", latency_to_child}, {"connect", meet}, {0}};
