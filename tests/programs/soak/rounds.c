/* The kinds of traffic. Each checks every value that it moves. */
#include "soak.h"

enum { MOST_MESSAGES = 12 };

/* Every int, or every second one. */
static MPI_Datatype strided(int stride) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &type);
    MPI_Type_commit(&type);
    return type;
}

/* Messages with one tag go round a ring, so they must arrive in the order in which they left. */
void point_to_point(MPI_Comm comm, uint64_t seed) {
    int rank = rank_in(comm), size = size_of(comm), shift = below(&seed, size);
    int to = (rank + shift) % size, from = (rank + size - shift) % size;
    int messages = 1 + below(&seed, MOST_MESSAGES), tag = below(&seed, 30000);
    uint64_t own = mix(seed, rank);
    int *out[MOST_MESSAGES], *in[MOST_MESSAGES], strides[MOST_MESSAGES];
    MPI_Request sends[MOST_MESSAGES], receives[MOST_MESSAGES];

    for (int i = 0; i < messages; i++) {
        uint64_t key = mix(mix(seed, rank), i);
        int count = any_count(key), stride = 1 + !below(&own, 4);
        MPI_Datatype type = strided(stride);
        fill(out[i] = blank(count * stride), count, stride, key);
        (below(&own, 4) ? MPI_Isend : MPI_Issend)(out[i], count, type, to, tag, comm, &sends[i]);
        MPI_Type_free(&type);
    }
    for (int i = 0; i < messages; i++) {
        int count = any_count(mix(mix(seed, from), i)), stride = strides[i] = 1 + !below(&own, 4);
        int source = below(&own, 2) ? from : MPI_ANY_SOURCE;
        int wanted = below(&own, 2) ? tag : MPI_ANY_TAG;
        MPI_Datatype type = strided(stride);
        in[i] = blank(count * stride);
        if (below(&own, 3)) {
            MPI_Irecv(in[i], count, type, source, wanted, comm, &receives[i]);
        } else {
            MPI_Message message;
            MPI_Mprobe(source, wanted, comm, &message, MPI_STATUS_IGNORE);
            MPI_Imrecv(in[i], count, type, &message, &receives[i]);
        }
        MPI_Type_free(&type);
    }
    for (int left = messages, i; left > 0; left--) {
        MPI_Status status;
        MPI_Waitany(messages, receives, &i, &status);
        CHECK(status.MPI_SOURCE == from && status.MPI_TAG == tag);
        uint64_t key = mix(mix(seed, from), i);
        verify(in[i], any_count(key), strides[i], key);
        free(in[i]);
    }
    for (int i = 0; i < messages; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        free(out[i]);
    }
    MPI_Barrier(comm); /* or a wildcard could take a message of the next round */
}

/* A broadcast and an all-to-all are in flight during a blocking reduction. */
void collectives(MPI_Comm comm, uint64_t seed) {
    int rank = rank_in(comm), size = size_of(comm), root = below(&seed, size);
    int spread = any_count(mix(seed, -1)), summed = any_count(mix(seed, -2));
    int block = any_count(mix(seed, -3)) / size;
    int *news = blank(spread), *terms = blank(summed), *sums = blank(summed);
    int *out = blank(block * size), *in = blank(block * size);
    MPI_Request broadcast, exchange;

    if (rank == root) fill(news, spread, 1, seed);
    MPI_Ibcast(news, spread, MPI_INT, root, comm, &broadcast);
    for (int to = 0; to < size; to++) fill(out + to * block, block, 1, mix(seed, rank * size + to));
    MPI_Ialltoall(out, block, MPI_INT, in, block, MPI_INT, comm, &exchange);
    fill(terms, summed, 1, mix(seed, rank));
    MPI_Allreduce(terms, sums, summed, MPI_INT, MPI_SUM, comm);
    MPI_Wait(&exchange, MPI_STATUS_IGNORE);
    MPI_Wait(&broadcast, MPI_STATUS_IGNORE);

    verify(news, spread, 1, seed);
    for (int from = 0; from < size; from++) {
        verify(in + from * block, block, 1, mix(seed, from * size + rank));
        fill(terms, summed, 1, mix(seed, from));
        for (int i = 0; i < summed; i++) sums[i] -= terms[i];
    }
    for (int i = 0; i < summed; i++) CHECK_EQ(sums[i], 0);

    MPI_Allgather(out, block, MPI_INT, in, block, MPI_INT, comm);
    for (int from = 0; from < size; from++) verify(in + from * block, block, 1, mix(seed, from * size));
    free(news), free(terms), free(sums), free(out), free(in);
}

/* Each rank puts to its neighbour, gets the data back, and draws a ticket from rank 0. */
void one_sided(MPI_Comm comm, uint64_t seed) {
    int rank = rank_in(comm), size = size_of(comm), next = (rank + 1) % size;
    int count = any_count(seed), *data = blank(count), *own = NULL, *base, one = 1, ticket;
    MPI_Aint bytes = (count + 1) * sizeof(int);
    MPI_Win window;
    if (below(&seed, 2)) {
        MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, comm, &base, &window);
    } else {
        MPI_Win_create(base = own = blank(count), bytes, sizeof(int), MPI_INFO_NULL, comm, &window);
    }
    base[count] = 0;
    fill(data, count, 1, mix(seed, next));
    MPI_Win_fence(0, window);
    MPI_Put(data, count, MPI_INT, next, 0, count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    verify(base, count, 1, mix(seed, rank));

    memset(data, 0, count * sizeof(int));
    MPI_Win_lock_all(0, window);
    MPI_Get(data, count, MPI_INT, next, 0, count, MPI_INT, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, count, MPI_SUM, window);
    MPI_Win_unlock_all(window);
    verify(data, count, 1, mix(seed, next));
    CHECK_EQ(sum_over(comm, 1 << ticket), (1 << size) - 1);

    MPI_Win_free(&window);
    free(data), free(own);
}
