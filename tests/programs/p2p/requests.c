/* The life of requests, buffered and partitioned sends, and bad arguments. Needs two ranks. */
#include "check.h"

enum { LONG = 300000 };

static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, other;
static int sent[LONG], received[LONG];

static int count_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static int was_cancelled(MPI_Request *request) {
    MPI_Status status;
    int flag;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &flag);
    return flag;
}

static void cancelling(void) {
    MPI_Request request;
    MPI_Irecv(received, 1, MPI_INT, other, 1, world, &request);
    CHECK(was_cancelled(&request));
    MPI_Issend(sent, LONG, MPI_INT, other, 2, world, &request);
    CHECK(was_cancelled(&request));
    MPI_Barrier(world);
    int flag;
    MPI_Iprobe(other, 2, world, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
}

static void persistent(void) {
    MPI_Request pair[2];
    MPI_Status statuses[2];
    int out, in, index, flag, indices[2];
    MPI_Recv_init(&in, 1, MPI_INT, other, 3, world, &pair[0]);
    MPI_Ssend_init(&out, 1, MPI_INT, other, 3, world, &pair[1]);
    for (out = 0; out < 3; out++) {
        MPI_Startall(2, pair);
        CHECK_CLASS(MPI_Start(&pair[0]), MPI_ERR_REQUEST);
        do MPI_Request_get_status_all(2, pair, &flag, statuses);
        while (!flag);
        CHECK_EQ(statuses[0].MPI_SOURCE, other);
        MPI_Request_get_status_any(2, pair, &index, &flag, statuses);
        CHECK(flag && index == 0);
        MPI_Request_get_status_some(2, pair, &index, indices, statuses);
        CHECK(index == 2 && indices[1] == 1);
        MPI_Waitall(2, pair, statuses);
        CHECK(in == out && count_of(statuses) == 1);
    }
    MPI_Waitany(2, pair, &index, statuses);
    CHECK(index == MPI_UNDEFINED && statuses[0].MPI_SOURCE == MPI_ANY_SOURCE);
    MPI_Request_free(&pair[0]);
    MPI_Request_free(&pair[1]);
}

static void receive_long(MPI_Comm comm) {
    memset(received, 0, sizeof received);
    MPI_Recv(received, LONG, MPI_INT, other, 4, comm, MPI_STATUS_IGNORE);
    CHECK(memcmp(received, sent, sizeof sent) == 0);
}

/* A send takes its communicator's buffer, else its session's, else the process's. */
static void buffers(void) {
    static char room[sizeof sent + MPI_BSEND_OVERHEAD];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Request flush;
    void *address;
    int size;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    CHECK_CLASS(MPI_Bsend(sent, 1, MPI_INT, other, 4, comm), MPI_ERR_BUFFER);

    MPI_Session_attach_buffer(session, room, sizeof room);
    CHECK_CLASS(MPI_Session_attach_buffer(session, room, sizeof room), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(sent, LONG, MPI_INT, other, 4, comm), MPI_SUCCESS);
    CHECK_CLASS(MPI_Bsend(sent, LONG, MPI_INT, other, 4, comm), MPI_ERR_BUFFER);
    MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0);
    CHECK_CLASS(MPI_Bsend(sent, LONG, MPI_INT, other, 4, comm), MPI_SUCCESS);
    MPI_Comm_iflush_buffer(comm, &flush);
    MPI_Barrier(world);
    receive_long(comm);
    receive_long(comm);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    MPI_Comm_detach_buffer(comm, &address, &size);
    CHECK(address == MPI_BUFFER_AUTOMATIC);

    MPI_Session_flush_buffer(session);
    CHECK_CLASS(MPI_Bsend(sent, LONG, MPI_INT, other, 4, comm), MPI_SUCCESS);
    receive_long(comm);
    MPI_Session_detach_buffer(session, &address, &size);
    CHECK(address == room && size == sizeof room);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

/* The ends divide the data differently, and the receiver scatters it. */
static void partitions(void) {
    enum { TOTAL = LONG / 2, SENT = 6, RECEIVED = 4 };
    MPI_Datatype spaced;
    MPI_Request pair[2];
    MPI_Status statuses[2];
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Psend_init(sent, SENT, TOTAL / SENT, MPI_INT, other, 5, world, MPI_INFO_NULL, &pair[0]);
    MPI_Precv_init(received, RECEIVED, TOTAL / RECEIVED, spaced, other, 5, world, MPI_INFO_NULL,
                   &pair[1]);
    MPI_Type_free(&spaced);
    CHECK_CLASS(MPI_Pready(0, pair[0]), MPI_ERR_REQUEST);
    for (int round = 0, flag; round < 2; round++) {
        memset(received, 0, sizeof received);
        MPI_Startall(2, pair);
        CHECK_CLASS(MPI_Pready(SENT, pair[0]), MPI_ERR_ARG);
        MPI_Pready_range(4, 5, pair[0]);
        do MPI_Parrived(pair[1], RECEIVED - 1, &flag);
        while (!flag);
        CHECK_EQ(received[2 * (TOTAL - 1)], sent[TOTAL - 1]);
        MPI_Parrived(pair[1], 0, &flag);
        CHECK(!flag);
        MPI_Barrier(world);
        MPI_Pready_list(4, (int[]){3, 0, 2, 1}, pair[0]);
        MPI_Waitall(2, pair, statuses);
        CHECK(count_of(&statuses[1]) == TOTAL && statuses[1].MPI_TAG == 5);
        for (int at = 0; at < TOTAL; at++)
            CHECK(received[2 * at] == sent[at] && received[2 * at + 1] == 0);
    }
    MPI_Request_free(&pair[0]);
    MPI_Request_free(&pair[1]);
}

static void replacing(void) {
    MPI_Request request;
    for (int at = 0; at < LONG; at++) received[at] = at + rank;
    MPI_Isendrecv_replace(received, LONG, MPI_INT, other, 6, other, 6, world, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int at = 0; at < LONG; at++) CHECK_EQ(received[at], at + other);
}

static int query(void *frees, MPI_Status *status) {
    (void)frees;
    MPI_Status_set_source(status, 17);
    return MPI_Status_set_elements(status, MPI_INT, 3);
}

static int count_free(void *frees) { return ++*(int *)frees, MPI_SUCCESS; }

static int refuse_cancel(void *frees, int complete) { return (void)frees, (void)complete, MPI_ERR_IO; }

static void generalized(void) {
    MPI_Request request, copy;
    MPI_Status status;
    int frees = 0, flag;
    MPI_Grequest_start(query, count_free, refuse_cancel, &frees, &request);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag);
    CHECK_CLASS(MPI_Cancel(&request), MPI_ERR_IO);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    CHECK(frees == 1 && status.MPI_SOURCE == 17 && count_of(&status) == 3);

    MPI_Grequest_start(query, count_free, refuse_cancel, &frees, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK(frees == 1 && request == MPI_REQUEST_NULL);
    MPI_Grequest_complete(copy);
    CHECK_EQ(frees, 2);
}

static void bad_arguments(void) {
    MPI_Request pair[2];
    MPI_Status statuses[2];
    CHECK_CLASS(MPI_Send(sent, 1, MPI_INT, 2, 0, world), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(sent, 1, MPI_INT, MPI_ANY_SOURCE, 0, world), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(sent, 1, MPI_INT, other, MPI_ANY_TAG, world), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Send(sent, -1, MPI_INT, other, 0, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_INT, other, 0, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send(sent, 1, MPI_DATATYPE_NULL, other, 0, world), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Send(sent, 1, MPI_INT, other, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Send_c(sent, (MPI_Count)1 << 62, MPI_INT, other, 0, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Recv(received, 1, MPI_INT, 2, 0, world, statuses), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Probe(other, -7, world, statuses), MPI_ERR_TAG);

    MPI_Isend(sent, 2, MPI_INT, other, 7, world, &pair[0]);
    MPI_Irecv(received, 1, MPI_INT, other, 7, world, &pair[1]);
    MPI_Request stale = pair[1];
    CHECK_CLASS(MPI_Waitall(2, pair, statuses), MPI_ERR_IN_STATUS);
    CHECK_CLASS(statuses[0].MPI_ERROR, MPI_SUCCESS);
    CHECK_CLASS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    CHECK_EQ(statuses[1].MPI_SOURCE, other);
    CHECK_CLASS(MPI_Wait(&stale, statuses), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&pair[0]), MPI_ERR_REQUEST);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    rank = rank_in(world), other = 1 - rank;
    for (int at = 0; at < LONG; at++) sent[at] = 3 * at + 1;
    cancelling();
    persistent();
    partitions();
    replacing();
    generalized();
    bad_arguments();
    buffers();
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
