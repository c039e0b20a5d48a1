/* Two ranks make calls whose number and size are known: from threads, from a callback, and through
 * a persistent request. With an argument they use a session in place of the world model. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 4, WAVES = 3, MESSAGES = 500 };

static MPI_Comm comm;
static int rank;

static void *converse(void *tag)
{
    int numbers[25] = {0};
    for (int message = 0; message < MESSAGES; message++) {
        if (rank == 0)
            MPI_Send(numbers, 25, MPI_INT, 1, (int)(long)tag, comm);
        else
            MPI_Recv(numbers, 25, MPI_INT, 0, (int)(long)tag, comm, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void call_mpi(MPI_Comm *failed, int *code, ...)
{
    MPI_Ssend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, *failed);
}

int main(int argc, char **argv)
{
    MPI_Session session;
    MPI_Group group;
    int level;
    if (argc > 1) {
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "counts", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    } else {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    }
    MPI_Comm_rank(comm, &rank);

    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[THREADS];
        for (long index = 0; index < THREADS; index++)
            pthread_create(&threads[index], NULL, converse, (void *)index);
        for (int index = 0; index < THREADS; index++)
            pthread_join(threads[index], NULL);
    }

    static char block[1 << 20];
    MPI_Request request;
    if (rank == 1)
        MPI_Send_init(block, sizeof block, MPI_CHAR, 0, 0, comm, &request);
    else
        MPI_Recv_init(block, sizeof block, MPI_CHAR, 1, 0, comm, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(call_mpi, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    CHECK(MPI_Rsend(block, 1, MPI_CHAR, 77, 0, comm) != MPI_SUCCESS);
    CHECK(MPI_Rsend(block, 1, MPI_DATATYPE_NULL, -77, 0, comm) != MPI_SUCCESS);

    MPI_Comm_free(&comm);
    return argc > 1 ? MPI_Session_finalize(&session) : MPI_Finalize();
}
