/* Point-to-point kernels. */
#include "kernel.h"
#include <pthread.h>

enum { WINDOW = 64, THREADS = 2, ACK_TAG = 32000 };

/* A window's buffers take at most this much, unless one message does. */
static const size_t WINDOW_BYTES = 16 << 20;

static void bounce(const Batch *batch, void *out, void *in, int count, MPI_Datatype type, int tag) {
    int peer = 1 - batch->rank;
    if (batch->rank == 0) MPI_Send(out, count, type, peer, tag, batch->comm);
    MPI_Recv(in, count, type, peer, tag, batch->comm, MPI_STATUS_IGNORE);
    if (batch->rank == 1) MPI_Send(out, count, type, peer, tag, batch->comm);
}

/* One way, between ranks 0 and 1. */
void ping_pong(Batch *batch) {
    if (batch->rank > 1) return;
    unsigned char *out = outgoing(batch->size), *in = incoming(batch->size);
    fill(out, batch->size, batch->seed + batch->rank);
    batch->operations = 2;
    TIMED(batch, bounce(batch, out, in, batch->size, MPI_BYTE, 0));
    CHECK(holds(in, batch->size, batch->seed + 1 - batch->rank));
}

/* The other ranks each talk to both, then wait in a receive. */
static void among_waiters(Batch *batch) {
    if (batch->rank > 1) {
        for (int busy = 0; busy < 2; busy++) MPI_Send(NULL, 0, MPI_BYTE, busy, 1, batch->comm);
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, batch->comm, MPI_STATUS_IGNORE);
        return;
    }
    for (int other = 2; other < batch->ranks; other++)
        MPI_Recv(NULL, 0, MPI_BYTE, other, 1, batch->comm, MPI_STATUS_IGNORE);
    /* Gives them time to settle down, and the kernel time to put us on different cores. */
    for (int round = 0; round < 10; round++) ping_pong(batch);
    for (int other = 2; other < batch->ranks && batch->rank == 0; other++)
        MPI_Send(NULL, 0, MPI_BYTE, other, 1, batch->comm);
}

static void write_send_read(const Batch *batch, uint64_t *out, uint64_t *in, uint64_t value) {
    size_t words = batch->size / sizeof *out;
    for (int sender = 0; sender < 2; sender++) {
        uint64_t sum = 0;
        if (batch->rank == sender) {
            for (size_t index = 0; index < words; index++) out[index] = value;
            MPI_Send(out, words, MPI_UINT64_T, 1 - sender, 0, batch->comm);
        } else {
            MPI_Recv(in, words, MPI_UINT64_T, sender, 0, batch->comm, MPI_STATUS_IGNORE);
            for (size_t index = 0; index < words; index++) sum += in[index];
            CHECK(sum == value * words);
        }
    }
}

/* As in an application: the sender has just written the data, and the receiver reads it. */
static void touched(Batch *batch) {
    if (batch->rank > 1) return;
    void *out = outgoing(batch->size), *in = incoming(batch->size);
    uint64_t value = batch->seed;
    batch->operations = 2;
    TIMED(batch, write_send_read(batch, out, in, value++));
}

/* Every second double, on both sides. */
static void strided(Batch *batch) {
    if (batch->rank > 1) return;
    size_t count = batch->size / sizeof(double), span = 2 * batch->size;
    void *out = outgoing(span), *in = incoming(span);
    double *sent = host_view(out, span), *got = host_view(in, span);
    for (size_t index = 0; index < 2 * count; index++) sent[index] = index + batch->seed, got[index] = -1;
    end_view(sent, out, span);
    end_view(got, in, span);
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    batch->operations = 2;
    TIMED(batch, bounce(batch, out, in, 1, type, 0));
    MPI_Type_free(&type);
    got = host_view(in, span);
    for (size_t index = 0; index < 2 * count; index++)
        CHECK(got[index] == (index % 2 ? -1 : (double)(index + batch->seed)));
    end_view(got, in, 0);
}

typedef struct {
    int peer, sends, receives, length;
    unsigned char *out, *in;
} Window;

static void pass_window(const Batch *batch, const Window *window) {
    MPI_Request requests[2 * WINDOW], *next = requests;
    size_t size = batch->size;
    int peer = window->peer;
    for (int at = 0; window->receives && at < window->length; at++)
        MPI_Irecv(window->in + at * size, size, MPI_BYTE, peer, 0, batch->comm, next++);
    for (int at = 0; window->sends && at < window->length; at++)
        MPI_Isend(window->out + at * size, size, MPI_BYTE, peer, 0, batch->comm, next++);
    MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
    if (!window->sends) MPI_Send(NULL, 0, MPI_BYTE, peer, ACK_TAG, batch->comm);
    if (!window->receives) MPI_Recv(NULL, 0, MPI_BYTE, peer, ACK_TAG, batch->comm, MPI_STATUS_IGNORE);
}

/* Each rank of the lower half streams to its partner in the upper half. */
static void stream_windows(Batch *batch, int both_ways) {
    int half = batch->ranks / 2, lower = batch->rank < half;
    if (batch->rank >= 2 * half) return;
    int length = WINDOW;
    while (length > 1 && length * batch->size > WINDOW_BYTES) length /= 2;
    size_t bytes = length * batch->size;
    Window window = {batch->rank + (lower ? half : -half), lower || both_ways, !lower || both_ways,
                     length, outgoing(bytes), incoming(bytes)};
    fill(window.out, bytes, batch->seed + batch->rank);
    batch->operations = length * half * (both_ways ? 2 : 1);
    TIMED(batch, pass_window(batch, &window));
    CHECK(!window.receives || holds(window.in, bytes, batch->seed + window.peer));
}

static void stream(Batch *batch) { stream_windows(batch, 0); }
static void exchange(Batch *batch) { stream_windows(batch, 1); }

static void pass_burst(const Batch *batch, uint64_t *values) {
    for (size_t at = 0; at < batch->size; at++) {
        if (batch->rank == 0) MPI_Send(&values[at], 1, MPI_UINT64_T, 1, 0, batch->comm);
        else MPI_Recv(&values[at], 1, MPI_UINT64_T, 0, 0, batch->comm, MPI_STATUS_IGNORE);
    }
    if (batch->rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, ACK_TAG, batch->comm);
    else MPI_Recv(NULL, 0, MPI_BYTE, 1, ACK_TAG, batch->comm, MPI_STATUS_IGNORE);
}

/* The size is the number of blocking sends, of 8 bytes each, before an answer. */
static void burst(Batch *batch) {
    if (batch->rank > 1) return;
    size_t bytes = batch->size * sizeof(uint64_t);
    unsigned char *values = outgoing(bytes);
    fill(values, bytes, batch->seed + batch->rank);
    batch->operations = batch->size;
    TIMED(batch, pass_burst(batch, (uint64_t *)values));
    CHECK(holds(values, bytes, batch->seed));
}

/* Tags wrap at the least upper bound that the standard allows. */
static int tag_of(int index) { return index % ACK_TAG; }

static void match_in_reverse(const Batch *batch, int *values, MPI_Request *requests, int posted) {
    int depth = batch->size;
    if (batch->rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, ACK_TAG, batch->comm, MPI_STATUS_IGNORE);
        for (int at = depth - 1; at >= 0; at--) {
            values[at] = tag_of(at) + batch->seed;
            MPI_Isend(&values[at], 1, MPI_INT, 1, tag_of(at), batch->comm, &requests[at]);
        }
        if (!posted) MPI_Send(NULL, 0, MPI_BYTE, 1, ACK_TAG, batch->comm);
    } else {
        if (!posted)
            MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, ACK_TAG, NULL, 0, MPI_BYTE, 0, ACK_TAG, batch->comm,
                         MPI_STATUS_IGNORE);
        for (int at = 0; at < depth; at++)
            MPI_Irecv(&values[at], 1, MPI_INT, 0, tag_of(at), batch->comm, &requests[at]);
        if (posted) MPI_Send(NULL, 0, MPI_BYTE, 0, ACK_TAG, batch->comm);
    }
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
}

/* The size is the queue's depth. */
static void deep_queue(Batch *batch, int posted) {
    if (batch->rank > 1) return;
    int *values = (void *)incoming(batch->size * sizeof *values);
    MPI_Request *requests = (void *)outgoing(batch->size * sizeof *requests);
    batch->operations = batch->size;
    TIMED(batch, match_in_reverse(batch, values, requests, posted));
    for (int at = 0; at < (int)batch->size; at++) CHECK(values[at] == tag_of(at) + (int)batch->seed);
}

static void deep_posted(Batch *batch) { deep_queue(batch, 1); }
static void deep_unexpected(Batch *batch) { deep_queue(batch, 0); }

typedef struct {
    Batch batch;
    int tag;
    unsigned char *out, *in;
    pthread_t thread;
} Strand;

static void *run_strand(void *argument) {
    Strand *strand = argument;
    Batch *batch = &strand->batch;
    fill(strand->out, batch->size, batch->seed + strand->tag);
    TIMED(batch, bounce(batch, strand->out, strand->in, batch->size, MPI_BYTE, strand->tag));
    CHECK(holds(strand->in, batch->size, batch->seed + strand->tag));
    return NULL;
}

/* Several ping-pongs at once on one communicator. */
static void threads(Batch *batch) {
    if (batch->rank > 1) return;
    Strand strands[THREADS];
    unsigned char *out = outgoing(THREADS * batch->size), *in = incoming(THREADS * batch->size);
    for (int at = 0; at < THREADS; at++) {
        strands[at] = (Strand){*batch, at, out + at * batch->size, in + at * batch->size, 0};
        CHECK(pthread_create(&strands[at].thread, NULL, run_strand, &strands[at]) == 0);
    }
    for (int at = 0; at < THREADS; at++) {
        CHECK(pthread_join(strands[at].thread, NULL) == 0);
        if (strands[at].batch.seconds > batch->seconds) batch->seconds = strands[at].batch.seconds;
    }
    batch->operations = 2 * THREADS;
}

/* Long enough for the transfer at 1 GB/s. */
static double computing_time(const Batch *batch) { return batch->size * 1e-9; }

static void send_while_computing(const Batch *batch, unsigned char *bytes) {
    MPI_Request request;
    if (batch->rank == 0) {
        MPI_Isend(bytes, batch->size, MPI_BYTE, 1, 0, batch->comm, &request);
        for (double until = now() + computing_time(batch); now() < until;) {}
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(bytes, batch->size, MPI_BYTE, 0, 0, batch->comm, MPI_STATUS_IGNORE);
    }
}

/* A send and a computation together. With full overlap it takes as long as the computation. */
static void overlap(Batch *batch) {
    if (batch->rank > 1) return;
    unsigned char *bytes = outgoing(batch->size);
    fill(bytes, batch->size, batch->seed + batch->rank);
    TIMED(batch, send_while_computing(batch, bytes));
    CHECK(holds(bytes, batch->size, batch->seed));
}

const Kernel MESSAGE_KERNELS[] = {{"latency", ping_pong},
                                  {"among-waiters", among_waiters},
                                  {"touched", touched},
                                  {"strided", strided},
                                  {"stream", stream},
                                  {"exchange", exchange},
                                  {"burst", burst},
                                  {"deep-posted", deep_posted},
                                  {"deep-unexpected", deep_unexpected},
                                  {"threads", threads},
                                  {"overlap", overlap},
                                  {0}};
