/* Two ranks of a server go on talking, in a communicator whose third member has died.
 * usage: bystanders server | client PORT */
#include "dynamic.h"

enum { DEAD = 2, LONG = 1 << 20 };

static char bytes[LONG];

/* Rank 0 is waiting, in each way that there is, before rank 1 sends. */
static void receive_in_every_way(MPI_Comm all) {
    int value, flag;
    MPI_Request request;
    MPI_Message message;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    for (int way = 0; way < 6; way++) {
        if (rank_in(all) == 1) {
            MPI_Barrier(MPI_COMM_WORLD);
            usleep(20000);
            CHECK_CLASS((way % 2 ? MPI_Ssend : MPI_Send)(&way, 1, MPI_INT, 0, 0, all), MPI_SUCCESS);
            continue;
        }
        CHECK_CLASS(MPI_Iprobe(1, 0, all, &flag, ignore), MPI_SUCCESS);
        CHECK(!flag);
        if (way == 0) MPI_Irecv(&value, 1, MPI_INT, 1, 0, all, &request);
        if (way == 1) MPI_Recv_init(&value, 1, MPI_INT, 1, 0, all, &request), MPI_Start(&request);
        MPI_Barrier(MPI_COMM_WORLD);
        if (way <= 1) CHECK_CLASS(MPI_Wait(&request, ignore), MPI_SUCCESS);
        if (way == 1) MPI_Request_free(&request);
        if (way == 2) CHECK_CLASS(MPI_Probe(1, 0, all, ignore), MPI_SUCCESS);
        if (way == 2 || way == 3) CHECK_CLASS(MPI_Recv(&value, 1, MPI_INT, 1, 0, all, ignore), MPI_SUCCESS);
        if (way == 4) CHECK_CLASS(MPI_Recv(&value, 1, MPI_INT, 1, MPI_ANY_TAG, all, ignore), MPI_SUCCESS);
        if (way == 5) CHECK_CLASS(MPI_Mprobe(1, 0, all, &message, ignore), MPI_SUCCESS);
        if (way == 5) CHECK_CLASS(MPI_Mrecv(&value, 1, MPI_INT, &message, ignore), MPI_SUCCESS);
        CHECK_EQ(value, way);
    }
}

static void outlive(MPI_Comm all, MPI_Comm copy) {
    int rank = rank_in(all), other = 1 - rank, value = -1, spread = 0, flag;
    MPI_Request named, wild, unmatched, persistent;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    MPI_Bcast_init(&spread, 1, MPI_INT, 0, all, MPI_INFO_NULL, &persistent);
    MPI_Irecv(&value, 1, MPI_INT, other, 1, all, &named);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 2, all, &wild);
    /* Rank 1 never joins this one, as if it had given up on hearing of the death. */
    if (rank == 0) MPI_Iscatterv(bytes, (int[]){0, LONG, 0}, (int[]){0, 0, 0}, MPI_BYTE, NULL, 0, MPI_BYTE, 0, copy, &unmatched);
    MPI_Send(NULL, 0, MPI_INT, DEAD, 0, all);

    CHECK(MPI_Wait(&wild, ignore) != MPI_SUCCESS);
    if (rank == 0) CHECK(MPI_Wait(&unmatched, ignore) != MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_CLASS(MPI_Send(&rank, 1, MPI_INT, other, 1, all), MPI_SUCCESS);
    CHECK_CLASS(MPI_Wait(&named, ignore), MPI_SUCCESS);
    CHECK_EQ(value, other);

    receive_in_every_way(all);
    bytes[LONG - 1] = rank;
    CHECK_CLASS(MPI_Sendrecv_replace(bytes, LONG, MPI_BYTE, other, 0, other, 0, all, ignore), MPI_SUCCESS);
    CHECK_EQ(bytes[LONG - 1], other);

    CHECK(MPI_Recv(NULL, 0, MPI_INT, DEAD, 0, all, ignore) != MPI_SUCCESS);
    CHECK(MPI_Iprobe(DEAD, 0, all, &flag, ignore) != MPI_SUCCESS);
    CHECK(MPI_Send(NULL, 0, MPI_INT, DEAD, 0, all) != MPI_SUCCESS);
    CHECK(MPI_Probe(MPI_ANY_SOURCE, 2, all, ignore) != MPI_SUCCESS);

    /* The message of a broadcast that failed must not be taken for that of the next. */
    for (int turn = 0; turn < 3; turn++) {
        if (rank == (turn + 1) % 2) {
            int blocking = MPI_Bcast(&value, 1, MPI_INT, 0, all);
            MPI_Start(&persistent);
            int repeated = MPI_Wait(&persistent, ignore);
            CHECK(rank == 0 || (blocking != MPI_SUCCESS && repeated != MPI_SUCCESS));
        }
        CHECK_CLASS(MPI_Sendrecv(NULL, 0, MPI_INT, other, 0, NULL, 0, MPI_INT, other, 0, all, ignore), MPI_SUCCESS);
    }
    CHECK(MPI_Barrier(all) != MPI_SUCCESS);
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter, all, copy;
    MPI_Init(&argc, &argv);
    return_errors();
    int is_server = strcmp(argv[1], "server") == 0;
    if (is_server && rank_in(MPI_COMM_WORLD) == 0) MPI_Open_port(MPI_INFO_NULL, port), puts(port), fflush(stdout);
    if (is_server) inter = accept_at(port, MPI_COMM_WORLD);
    else MPI_Comm_connect(argv[2], MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    MPI_Intercomm_merge(inter, !is_server, &all);
    MPI_Comm_dup(all, &copy);
    if (!is_server) {
        for (int from = 0; from < DEAD; from++) MPI_Recv(NULL, 0, MPI_INT, from, 0, all, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    outlive(all, copy);
    return MPI_Finalize();
}
