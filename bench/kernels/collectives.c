/* Collective kernels. The size is what one rank gives or takes. */
#include "kernel.h"

static void barrier(Batch *batch) { TIMED(batch, MPI_Barrier(batch->comm)); }

/* The root moves on each time, so that a root that runs ahead does not pass for a fast call. */
static int next_root(const Batch *batch, int *root) { return *root = (*root + 1) % batch->ranks; }

static void broadcast(Batch *batch) {
    unsigned char *out = outgoing(batch->size), *in = incoming(batch->size);
    int root = 0;
    fill(out, batch->size, batch->seed + batch->rank);
    TIMED(batch, next_root(batch, &root);
          MPI_Bcast(root == batch->rank ? out : in, batch->size, MPI_BYTE, root, batch->comm));
    CHECK(root == batch->rank || holds(in, batch->size, batch->seed + root));
}

/* A block for every rank, in which the pattern names both ends. */
typedef struct {
    unsigned char *out, *in;
    int size;
} Blocks;

static unsigned block_seed(const Batch *batch, int from, int to) { return batch->seed + 7 * from + to; }

static Blocks blocks(const Batch *batch) {
    size_t all = batch->size * batch->ranks;
    Blocks made = {outgoing(all), incoming(all), batch->size};
    for (int to = 0; to < batch->ranks; to++)
        fill(made.out + to * batch->size, batch->size, block_seed(batch, batch->rank, to));
    return made;
}

/* Whether we have block `index` of every rank. */
static int has_all(const Batch *batch, Blocks data, int index) {
    for (int from = 0; from < batch->ranks; from++)
        if (!holds(data.in + from * batch->size, batch->size, block_seed(batch, from, index))) return 0;
    return 1;
}

static void gather(Batch *batch) {
    Blocks data = blocks(batch);
    int root = 0;
    TIMED(batch, MPI_Gather(data.out, data.size, MPI_BYTE, data.in, data.size, MPI_BYTE,
                            next_root(batch, &root), batch->comm));
    CHECK(root != batch->rank || has_all(batch, data, 0));
}

static void scatter(Batch *batch) {
    Blocks data = blocks(batch);
    int root = 0;
    TIMED(batch, MPI_Scatter(data.out, data.size, MPI_BYTE, data.in, data.size, MPI_BYTE,
                             next_root(batch, &root), batch->comm));
    CHECK(holds(data.in, batch->size, block_seed(batch, root, batch->rank)));
}

static void allgather(Batch *batch) {
    Blocks data = blocks(batch);
    TIMED(batch, MPI_Allgather(data.out, data.size, MPI_BYTE, data.in, data.size, MPI_BYTE, batch->comm));
    CHECK(has_all(batch, data, 0));
}

static void alltoall(Batch *batch) {
    Blocks data = blocks(batch);
    TIMED(batch, MPI_Alltoall(data.out, data.size, MPI_BYTE, data.in, data.size, MPI_BYTE, batch->comm));
    CHECK(has_all(batch, data, batch->rank));
}

/* Doubles that are whole numbers, so that their sum is exact in any order. */
typedef struct {
    double *out, *in;
    int count;
} Terms;

static Terms terms(const Batch *batch, int copies) {
    Terms made = {(void *)outgoing(batch->size * copies), (void *)incoming(batch->size),
                  batch->size / sizeof(double)};
    double *out = host_view(made.out, batch->size * copies);
    for (size_t at = 0; at < (size_t)made.count * copies; at++)
        out[at] = at % made.count + batch->seed + batch->rank;
    end_view(out, made.out, batch->size * copies);
    return made;
}

/* Whether we have the sum over the first `ranks` ranks. */
static int has_sum(const Batch *batch, Terms data, double ranks) {
    double *in = host_view(data.in, batch->size);
    int at = 0;
    while (at < data.count && in[at] == ranks * (at + batch->seed) + ranks * (ranks - 1) / 2) at++;
    end_view(in, data.in, 0);
    return at == data.count;
}

static void reduce(Batch *batch) {
    Terms data = terms(batch, 1);
    int root = 0;
    TIMED(batch, MPI_Reduce(data.out, data.in, data.count, MPI_DOUBLE, MPI_SUM,
                            next_root(batch, &root), batch->comm));
    CHECK(root != batch->rank || has_sum(batch, data, batch->ranks));
}

static void allreduce(Batch *batch) {
    Terms data = terms(batch, 1);
    TIMED(batch, MPI_Allreduce(data.out, data.in, data.count, MPI_DOUBLE, MPI_SUM, batch->comm));
    CHECK(has_sum(batch, data, batch->ranks));
}

static void reduce_scatter(Batch *batch) {
    Terms data = terms(batch, batch->ranks);
    TIMED(batch, MPI_Reduce_scatter_block(data.out, data.in, data.count, MPI_DOUBLE, MPI_SUM, batch->comm));
    CHECK(has_sum(batch, data, batch->ranks));
}

static void scan(Batch *batch) {
    Terms data = terms(batch, 1);
    TIMED(batch, MPI_Scan(data.out, data.in, data.count, MPI_DOUBLE, MPI_SUM, batch->comm));
    CHECK(has_sum(batch, data, batch->rank + 1));
}

const Kernel COLLECTIVE_KERNELS[] = {
    {"barrier", barrier},     {"broadcast", broadcast}, {"gather", gather},
    {"scatter", scatter},     {"allgather", allgather}, {"alltoall", alltoall},
    {"reduce", reduce},       {"allreduce", allreduce}, {"reduce-scatter", reduce_scatter},
    {"scan", scan},           {0}};
