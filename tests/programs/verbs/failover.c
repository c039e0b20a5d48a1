/* usage: failover traffic|sender|target COMMAND [LAST_COMMAND]
 * Rank 0 runs COMMAND, which does something to the network, in mid-run, and LAST_COMMAND at the end.
 *   traffic  checked sends, collectives and one-sided calls go on meanwhile
 *   sender   rank 1 sends into the cut and then computes
 *   target   rank 1 computes while its window is accessed */
#include "../soak/soak.h"
#include <pthread.h>
#include <stdatomic.h>

enum { QUIET_ROUNDS = 3, COUNT = 100000, ACCESSES = 20 };

static atomic_int has_run;

static void *run(void *command) {
    CHECK_EQ(system(command), 0);
    has_run = 1;
    return NULL;
}

static void traffic(int rank, char *command) {
    void (*kinds[])(MPI_Comm, uint64_t) = {point_to_point, collectives, one_sided};
    pthread_t thread;
    for (int round = 0, after = 0; after < 2 * QUIET_ROUNDS; round++) {
        if (rank == 0 && round == QUIET_ROUNDS) CHECK_EQ(pthread_create(&thread, NULL, run, command), 0);
        kinds[round % 3](MPI_COMM_WORLD, mix(1, round));
        after += sum_over(MPI_COMM_WORLD, has_run);
    }
    if (rank == 0) pthread_join(thread, NULL);
}

/* The ranks tell each other by files in the working folder, since a message would be an MPI call. */
static void tell(const char *name) { fclose(fopen(name, "w")); }

static void compute_until(const char *name) {
    while (unlink(name)) usleep(100000);
}

static void sender(int rank, char *command) {
    int *data = blank(COUNT), first = 7;
    MPI_Request request;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        compute_until("met");
        run(command);
        tell("is-cut");
        MPI_Recv(data, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(data[0], first);
        MPI_Recv(data, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(data, COUNT, 1, 1);
        tell("received");
    } else {
        fill(data, COUNT, 1, 1);
        tell("met");
        compute_until("is-cut");
        MPI_Send(&first, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        MPI_Isend(data, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        compute_until("received");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void target(int rank, char *command) {
    int *base, *out = blank(COUNT), *in = blank(COUNT), one = 1, ticket, accesses = 0;
    MPI_Win window;
    pthread_t thread;
    MPI_Win_allocate((COUNT + 1) * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    base[COUNT] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) compute_until("accessed");
    for (int after = 0; rank == 0 && after < ACCESSES; after += has_run, accesses++) {
        if (accesses == ACCESSES) CHECK_EQ(pthread_create(&thread, NULL, run, command), 0);
        fill(out, COUNT, 1, accesses);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Put(out, COUNT, MPI_INT, 1, 0, COUNT, MPI_INT, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 1, COUNT, MPI_SUM, window);
        MPI_Win_flush(1, window);
        MPI_Get(in, COUNT, MPI_INT, 1, 0, COUNT, MPI_INT, window);
        MPI_Win_unlock(1, window);
        CHECK_EQ(ticket, accesses);
        verify(in, COUNT, 1, accesses);
    }
    if (rank == 0) pthread_join(thread, NULL), tell("accessed");
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    CHECK(argc == 3 || argc == 4);
    int rank = rank_in(MPI_COMM_WORLD);
    (!strcmp(argv[1], "sender") ? sender : !strcmp(argv[1], "target") ? target : traffic)(rank, argv[2]);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 && argc == 4) run(argv[3]);
    if (rank == 0) puts("all right");
    return MPI_Finalize();
}
