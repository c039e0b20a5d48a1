/* Once a link is open, short messages take a shortcut. It must leave every mistake to be reported, and
 * every special argument its meaning. For 2 ranks. */
#include "check.h"

static void send_wrongly(MPI_Comm comm) {
    int value = 0;
    MPI_Request request;
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 1, -7, comm), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 2, 0, comm), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(&value, -1, MPI_INT, 1, 0, comm), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_INT, 1, 0, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 1, 0, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_DATATYPE_NULL, 1, 0, comm), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Isend(&value, 1, MPI_INT, 1, MPI_ANY_TAG, comm, &request), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Isend(&value, 1, MPI_INT, 1, 0, comm, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, comm), MPI_SUCCESS);
}

/* The messages are in the link already. */
static void receive_wrongly(MPI_Comm comm) {
    int values[2] = {0, 0}, count;
    MPI_Status status;
    CHECK_CLASS(MPI_Recv(values, 2, MPI_INT, 0, -7, comm, &status), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Recv(values, -1, MPI_INT, 0, 1, comm, &status), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Recv(NULL, 2, MPI_INT, 0, 1, comm, &status), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Recv(values, 2, MPI_INT, 2, 1, comm, &status), MPI_ERR_RANK);
    MPI_Recv(values, 2, MPI_INT, MPI_PROC_NULL, 1, comm, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && values[0] == 0);
    MPI_Recv(values, 2, MPI_INT, 0, MPI_ANY_TAG, comm, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 1 && count == 1 && values[0] == 5);
    CHECK_CLASS(MPI_Recv(values, 1, MPI_INT, 0, 2, comm, &status), MPI_ERR_TRUNCATE);
    CHECK_EQ(values[1], 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank = rank_in(comm), values[2] = {5, 6};
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int round = 0; round < 4; round++)
        MPI_Sendrecv_replace(values, 2, MPI_INT, 1 - rank, 0, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    if (rank == 0) {
        usleep(10000);
        send_wrongly(comm);
        MPI_Send(values, 1, MPI_INT, 1, 1, comm);
        MPI_Send(values, 2, MPI_INT, 1, 2, comm);
    } else {
        usleep(50000);
        receive_wrongly(comm);
        puts("ok");
    }
    return MPI_Finalize();
}
