/* A job with one planted cause of slowness, or with none. Usage: planted CASE
 *
 * A late rank sleeps, so that it is as late on a busy machine as on an idle one. */
#include "check.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 10, LATE = 2, LONG = 1 << 18 };

static int rank, size;
static char outgoing[LONG], incoming[LONG];

static void work(int is_late)
{
    usleep(is_late ? 100000 : 2000);
}

__attribute__((noinline)) static void sum_up(void)
{
    double sum[4] = {0};
    CHECK(MPI_Allreduce(MPI_IN_PLACE, sum, 4, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
}

static void shift(MPI_Comm comm, int bytes)
{
    int me;
    MPI_Comm_rank(comm, &me);
    MPI_Sendrecv(outgoing, bytes, MPI_CHAR, (me + 1) % size, 0, incoming, bytes, MPI_CHAR,
                 (me + size - 1) % size, 0, comm, MPI_STATUS_IGNORE);
}

/* Only rank 0 waits, and the others are all as busy as the one that it waits for. */
static void receive_from_late(const char *how)
{
    work(rank != 0);
    if (rank == LATE)
        MPI_Send(outgoing, 8, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    if (rank != 0)
        return;
    if (!strcmp(how, "probe"))
        MPI_Probe(LATE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Request request;
    MPI_Irecv(incoming, 8, MPI_CHAR, strcmp(how, "wildcard") ? LATE : MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
              &request);
    for (int is_done = strcmp(how, "test"); !is_done;)
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void use_window(int locks)
{
    MPI_Win window;
    char *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    for (int round = 0; round < ROUNDS; round++) {
        if (locks) {
            if (rank == LATE)
                MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
            MPI_Barrier(MPI_COMM_WORLD);
            if (rank != LATE)
                MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
            work(rank == LATE);
            MPI_Win_unlock(0, window);
            MPI_Barrier(MPI_COMM_WORLD);
        } else {
            MPI_Win_fence(0, window);
            work(rank == LATE);
            MPI_Put(outgoing, 8, MPI_CHAR, (rank + 1) % size, 0, 8, MPI_CHAR, window);
            MPI_Win_fence(0, window);
        }
    }
    MPI_Win_free(&window);
}

/* Ends the job once rank 2 has been late, and all have had time to save that. */
static void end_badly(const char *how)
{
    if (rank == LATE) {
        sleep(3);
        if (!strcmp(how, "abort"))
            MPI_Abort(MPI_COMM_WORLD, 3);
        raise(!strcmp(how, "crash") ? SIGSEGV : !strcmp(how, "kill") ? SIGKILL : 0);
        for (;;)
            pause();
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *name = argv[1];
    /* The report must name ranks of the world, not those of this communicator. */
    MPI_Comm backwards = MPI_COMM_NULL;
    if (!strcmp(name, "ring"))
        MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);

    if (!strcmp(name, "fence") || !strcmp(name, "lock"))
        use_window(!strcmp(name, "lock"));
    for (int round = 0; round < ROUNDS; round++) {
        if (!strcmp(name, "balanced")) {
            work(1);
            shift(MPI_COMM_WORLD, 8);
            sum_up();
        } else if (!strcmp(name, "allreduce")) {
            work(rank == LATE);
            sum_up();
        } else if (!strcmp(name, "ring")) {
            work(rank == LATE);
            shift(backwards, LONG);
        } else if (!strcmp(name, "stream")) {
            shift(MPI_COMM_WORLD, LONG);
        } else if (!strcmp(name, "receive")) {
            receive_from_late(argv[2]);
        } else if (!strcmp(name, "finalize")) {
            work(rank == LATE);
        } else if (!strcmp(name, "end")) {
            sum_up();
        } else if (!strcmp(name, "flood")) {
            for (int message = 0; message < 3000 && rank == 1; message++)
                MPI_Send(NULL, 0, MPI_CHAR, 0, message < 2999, MPI_COMM_WORLD);
            for (int message = 0; message < 3000 && rank == 0; message++)
                MPI_Recv(NULL, 0, MPI_CHAR, 1, message > 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    if (!strcmp(name, "end"))
        end_badly(argv[2]);
    MPI_Finalize();
}
