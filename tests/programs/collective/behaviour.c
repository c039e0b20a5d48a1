/* What collectives promise besides their data. For 2 or more ranks. */
#include <limits.h>

#include "allocations.h"
#include "check.h"

static int me, size;

/* The engine allocates when its queues grow, so the best round counts. */
static void repeated_calls_allocate_nothing(void) {
    int in[64] = {0}, out[64], counts[64], displs[64];
    for (int rank = 0; rank < size; rank++) counts[rank] = 1, displs[rank] = rank;
    MPI_Request request;
    MPI_Allreduce_init(in, out, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    long fewest = LONG_MAX;
    for (int round = 0; round < 200; round++) {
        long before = allocations;
        MPI_Allreduce(in, out, 64, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Scan(in, out, 64, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Alltoallv(in, counts, displs, MPI_INT, out, counts, displs, MPI_INT, MPI_COMM_WORLD);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (allocations - before < fewest) fewest = allocations - before;
    }
    CHECK_EQ(fewest, 0);
    MPI_Request_free(&request);
}

/* Rank 0 does not get its message until the collective has ended elsewhere. */
static void a_collective_advances_inside_a_receive(void) {
    static double data[1 << 16];
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Iallreduce(MPI_IN_PLACE, data, 1 << 16, MPI_DOUBLE, MPI_SUM, comm, &request);
    MPI_Comm_free(&comm);
    if (me == 0) MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (me == size - 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

static void messages_move_inside_a_barrier(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (me == 0) MPI_Irecv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (me == 1) MPI_Ssend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void a_barrier_waits_for_each_rank_and_wakes_the_sleepers(void) {
    for (int late = 0; late < size; late++) {
        if (me == late) usleep(5000);
        double came = MPI_Wtime();
        MPI_Barrier(MPI_COMM_WORLD);
        double left = MPI_Wtime();
        MPI_Bcast(&came, 1, MPI_DOUBLE, late, MPI_COMM_WORLD);
        CHECK(left >= came);
    }
}

static void a_root_that_runs_ahead_overwrites_nothing(void) {
    for (int round = 0; round < 300; round++) {
        int data[40] = {0}, count = round % 3 ? 1 : 40;
        if (me == 0) data[count - 1] = round;
        else if (round % 100 == 0) usleep(3000);
        MPI_Bcast(data, count, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK_EQ(data[count - 1], round);
    }
}

/* More than can have shared memory, and not the same number on each rank. */
static void many_communicators_reduce(void) {
    enum { MANY = 300 };
    MPI_Comm comms[MANY];
    for (int at = 0; at < MANY; at++) {
        MPI_Comm_split(MPI_COMM_WORLD, at < 100 && me == 0, me, &comms[at]);
        double sum = 1;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comms[at]);
        CHECK_EQ(sum, size_of(comms[at]));
    }
    for (int at = 0; at < MANY; at++) MPI_Comm_free(&comms[at]);
}

static void persistent_requests_start_in_any_order(void) {
    int values[2];
    MPI_Request requests[2];
    for (int at = 0; at < 2; at++) MPI_Bcast_init(&values[at], 1, MPI_INT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[at]);
    for (int round = 0; round < 3; round++) {
        for (int at = 0; at < 2; at++) values[at] = me == 0 ? 10 * round + at : -1;
        for (int at = 0; at < 2; at++) MPI_Start(&requests[(at + me) % 2]);
        for (int at = 0; at < 2; at++) {
            MPI_Wait(&requests[at], MPI_STATUS_IGNORE);
            CHECK_EQ(values[at], 10 * round + at);
        }
    }
    for (int at = 0; at < 2; at++) MPI_Request_free(&requests[at]);
}

/* In the second dimension we are our own neighbour twice, and in the third we have none. */
static void neighbours_get_the_blocks_that_face_them(void) {
    MPI_Comm grid;
    MPI_Cart_create(MPI_COMM_WORLD, 3, (int[]){size, 1, 1}, (int[]){1, 1, 0}, 0, &grid);
    int in[6], out[6], below = (me + size - 1) % size, above = (me + 1) % size;
    for (int edge = 0; edge < 6; edge++) in[edge] = 10 * me + edge, out[edge] = -1;
    MPI_Neighbor_alltoall(in, 1, MPI_INT, out, 1, MPI_INT, grid);
    int wanted[] = {10 * below + 1, 10 * above, 10 * me + 3, 10 * me + 2, -1, -1};
    CHECK(memcmp(out, wanted, sizeof out) == 0);
    MPI_Comm_free(&grid);
}

static void bad_arguments_get_their_classes(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    int in[64] = {0}, out[64], counts[64] = {0, -1};
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, size, world), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, MPI_ROOT, world), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(in, -1, MPI_INT, 0, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Bcast(NULL, 1, MPI_INT, 0, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, world), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_REPLACE, world), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, world), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allgather(in, 1, MPI_INT, out, 1, MPI_DATATYPE_NULL, world), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Allgather_c(in, 1, MPI_INT, out, LONG_MAX / 4, MPI_INT, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allgatherv(in, 0, MPI_INT, out, counts, in, MPI_INT, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_scatter(in, out, NULL, MPI_INT, MPI_SUM, world), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Neighbor_allgather(in, 1, MPI_INT, out, 1, MPI_INT, world), MPI_ERR_TOPOLOGY);
    /* Only the last rank is wrong, and the communicator is none the worse. */
    CHECK_CLASS(MPI_Bcast(in, me == size - 1 ? 1 : 2, MPI_INT, 0, world), me == size - 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_EQ(sum_over(world, 1), size);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    me = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    repeated_calls_allocate_nothing();
    a_collective_advances_inside_a_receive();
    messages_move_inside_a_barrier();
    a_barrier_waits_for_each_rank_and_wakes_the_sleepers();
    a_root_that_runs_ahead_overwrites_nothing();
    many_communicators_reduce();
    persistent_requests_start_in_any_order();
    neighbours_get_the_blocks_that_face_them();
    bad_arguments_get_their_classes();
    MPI_Finalize();
}
