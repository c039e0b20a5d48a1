/* Every collective, on communicators of 1 to all ranks, with every byte checked.
 * The arguments are the counts to try. Forms, datatypes, roots and MPI_IN_PLACE take turns. */
#include "twins.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, MOST_RANKS = 16 };
static const unsigned UNTOUCHED = 0xdeadbeef;

static MPI_Comm comm;
static int me, size, form, in_place, count, root, stride;
static unsigned seed;
static MPI_Datatype type; /* one unsigned in every `stride` */
static MPI_Op op, sum_op, compose_op;

#define CALL(Name, name, ...)                                       \
    do {                                                            \
        MPI_Request request;                                        \
        if (form == BLOCKING) {                                     \
            MPI_##Name(__VA_ARGS__, comm);                          \
        } else if (form == NONBLOCKING) {                           \
            MPI_I##name(__VA_ARGS__, comm, &request);               \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                  \
        } else {                                                    \
            MPI_##Name##_init(__VA_ARGS__, comm, MPI_INFO_NULL, &request); \
            MPI_Start(&request);                                    \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                  \
            MPI_Request_free(&request);                             \
        }                                                           \
    } while (0)

static unsigned value(int from, int to, int index) {
    return ((seed + 977 * from + 131 * to + index) * 2654435761u) | 0x10000;
}

/* The halves of a value are a and b of x -> ax + b, so composing is not commutative. */
static unsigned apply(unsigned left, unsigned right) {
    if (op != compose_op) return left + right;
    unsigned a = (left >> 16) * (right >> 16), b = (left >> 16) * right + left;
    return a << 16 | (b & 0xffff);
}

static void user_function(void *in, void *inout, int *len, MPI_Datatype *datatype) {
    CHECK(*datatype == type);
    unsigned *left = in, *right = inout;
    for (int at = 0; at < *len * stride; at += stride) right[at] = apply(left[at], right[at]);
}

static unsigned *buffer(int len) {
    unsigned *values = new_twin((len * stride + 1) * sizeof *values);
    for (int at = 0; at <= len * stride; at++) values[at] = UNTOUCHED;
    return values;
}

static void fill(unsigned *values, int first, int len, int from, int to) {
    for (int at = 0; at < len; at++) values[(first + at) * stride] = value(from, to, at);
}

/* The block holds what ranks `from` to `last` gave `to`, reduced. */
static void expect(unsigned *values, int first, int len, int from, int last, int to, int line) {
    from_mpi(values);
    for (int at = 0; at < len; at++) {
        unsigned wanted = value(from, to, at), *found = &values[(first + at) * stride];
        for (int rank = from + 1; rank <= last; rank++) wanted = apply(wanted, value(rank, to, at));
        if (*found == wanted && (stride == 1 || found[1] == UNTOUCHED)) continue;
        fprintf(stderr, "line %d: rank %d of %d, count %d, form %d, in place %d, stride %d: %d is wrong\n",
                line, me, size, count, form, in_place, stride, at);
        exit(EXIT_FAILURE);
    }
}
#define EXPECT(...) expect(__VA_ARGS__, __LINE__)

/* Blocks of 0 to 2 times `count`, in reverse order with gaps; or all alike, in order. */
static int counts[MOST_RANKS], displs[MOST_RANKS];

static int lay_out(int varying, int shift) {
    int total = 0;
    for (int step = 0; step < size; step++) {
        int rank = varying ? size - 1 - step : step;
        counts[rank] = varying ? (rank + shift) % 3 * count : count;
        displs[rank] = total;
        total += counts[rank] + varying;
    }
    return total;
}

static void bcast(void) {
    unsigned *data = buffer(count);
    if (me == root) fill(data, 0, count, root, 0);
    CALL(Bcast, bcast, to_mpi(data), count, type, root);
    EXPECT(data, 0, count, root, root, 0);
    free_twin(data);
}

static void reductions(void) {
    for (int kind = 0; kind < 4; kind++) {
        int here = in_place && (kind != 0 || me == root);
        unsigned *in = buffer(count), *out = buffer(count);
        void *send = here ? MPI_IN_PLACE : in;
        fill(here ? out : in, 0, count, me, 0);
        if (kind == 0) CALL(Reduce, reduce, to_mpi(send), me == root ? to_mpi(out) : NULL, count, type, op, root);
        if (kind == 1) CALL(Allreduce, allreduce, to_mpi(send), to_mpi(out), count, type, op);
        if (kind == 2) CALL(Scan, scan, to_mpi(send), to_mpi(out), count, type, op);
        if (kind == 3) CALL(Exscan, exscan, to_mpi(send), to_mpi(out), count, type, op);
        int last[] = {me == root ? size - 1 : -1, size - 1, me, me - 1};
        if (last[kind] >= 0) EXPECT(out, 0, count, 0, last[kind], 0);
        if (!here) EXPECT(in, 0, count, me, me, 0);
        free_twin(in), free_twin(out);
    }
}

static void reduce_scatter(int varying) {
    unsigned *in = buffer(lay_out(varying, 1)), *out = in_place ? in : buffer(counts[me]);
    for (int rank = 0, first = 0; rank < size; first += counts[rank++]) fill(in, first, counts[rank], me, rank);
    void *send = in_place ? MPI_IN_PLACE : in;
    if (varying) CALL(Reduce_scatter, reduce_scatter, to_mpi(send), to_mpi(out), counts, type, op);
    else CALL(Reduce_scatter_block, reduce_scatter_block, to_mpi(send), to_mpi(out), count, type, op);
    EXPECT(out, 0, counts[me], 0, size - 1, me);
    if (!in_place) free_twin(out);
    free_twin(in);
}

static void gather(int varying, int to_all) {
    int has_all = to_all || me == root, here = in_place && has_all;
    unsigned *all = buffer(lay_out(varying, 1)), *mine = buffer(counts[me]);
    fill(here ? all : mine, here ? displs[me] : 0, counts[me], me, 0);
    void *send = here ? MPI_IN_PLACE : mine;
    if (to_all && varying) CALL(Allgatherv, allgatherv, to_mpi(send), counts[me], type, to_mpi(all), counts, displs, type);
    else if (to_all) CALL(Allgather, allgather, to_mpi(send), count, type, to_mpi(all), count, type);
    else if (varying) CALL(Gatherv, gatherv, to_mpi(send), counts[me], type, to_mpi(all), counts, displs, type, root);
    else CALL(Gather, gather, to_mpi(send), count, type, to_mpi(all), count, type, root);
    for (int rank = 0; has_all && rank < size; rank++) EXPECT(all, displs[rank], counts[rank], rank, rank, 0);
    free_twin(all), free_twin(mine);
}

static void scatter(int varying) {
    int here = in_place && me == root;
    unsigned *all = buffer(lay_out(varying, 1)), *mine = buffer(counts[me]);
    for (int rank = 0; me == root && rank < size; rank++) fill(all, displs[rank], counts[rank], root, rank);
    void *receive = here ? MPI_IN_PLACE : mine;
    if (varying) CALL(Scatterv, scatterv, to_mpi(all), counts, displs, type, to_mpi(receive), counts[me], type, root);
    else CALL(Scatter, scatter, to_mpi(all), count, type, to_mpi(receive), count, type, root);
    EXPECT(here ? all : mine, here ? displs[me] : 0, counts[me], root, root, me);
    free_twin(all), free_twin(mine);
}

static void alltoall(int varying) {
    int total = lay_out(varying, me);
    unsigned *in = buffer(total), *out = buffer(total);
    for (int rank = 0; rank < size; rank++) fill(in_place ? out : in, displs[rank], counts[rank], me, rank);
    void *send = in_place ? MPI_IN_PLACE : in;
    if (varying) CALL(Alltoallv, alltoallv, to_mpi(send), counts, displs, type, to_mpi(out), counts, displs, type);
    else CALL(Alltoall, alltoall, to_mpi(send), count, type, to_mpi(out), count, type);
    for (int rank = 0; rank < size; rank++) EXPECT(out, displs[rank], counts[rank], rank, rank, me);
    free_twin(in), free_twin(out);
}

static void all_collectives(void) {
    MPI_Barrier(comm);
    bcast();
    reductions();
    for (int varying = 0; varying < 2; varying++) {
        reduce_scatter(varying);
        gather(varying, 0);
        gather(varying, 1);
        scatter(varying);
        alltoall(varying);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Datatype strided;
    MPI_Type_create_resized(MPI_UNSIGNED, 0, 2 * sizeof(unsigned), &strided);
    MPI_Type_commit(&strided);
    MPI_Op_create(user_function, 1, &sum_op);
    MPI_Op_create(user_function, 0, &compose_op);
    int world_rank = rank_in(MPI_COMM_WORLD), world_size = size_of(MPI_COMM_WORLD);
    CHECK(world_size <= MOST_RANKS);

    for (size = 1; size <= world_size; size++) {
        /* The middle ranks, so that two nodes take part. At odd sizes their ranks alternate. */
        int index = world_rank - (world_size - size) / 2, key = size % 2 ? 2 * index % size : index;
        MPI_Comm_split(MPI_COMM_WORLD, index >= 0 && index < size ? 0 : MPI_UNDEFINED, key, &comm);
        if (comm == MPI_COMM_NULL) continue;
        me = rank_in(comm);
        for (int turn = 0; turn < 4 * (argc - 1); turn++) {
            count = atoi(argv[1 + turn / 4]);
            seed = 64 * size + turn;
            form = turn % 4 < 2 ? BLOCKING : NONBLOCKING + (turn / 4 + turn) % 2;
            in_place = (turn + size / 2) % 2;
            root = (turn + 1) % size;
            /* Ranks may lay out the same data differently. */
            stride = seed % 5 < 2 && (me + turn) % 3 ? 2 : 1;
            type = stride == 2 ? strided : MPI_UNSIGNED;
            op = seed % 3 == 0 ? compose_op : seed % 5 == 0 ? sum_op : MPI_SUM;
            all_collectives();
        }
        MPI_Comm_free(&comm);
    }
    MPI_Finalize();
    if (world_rank == 0) puts("ok");
}
