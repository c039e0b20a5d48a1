/* Threads make collective calls on MPI_COMM_SELF at the same time, and spawn from it. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 3000 };

static char *program;
static pthread_barrier_t together;

static void *share_self(void *argument) {
    int id = *(int *)argument;
    MPI_Comm comm;
    pthread_barrier_wait(&together);
    for (int round = 0; round < ROUNDS; round++) {
        CHECK_EQ(sum_over(MPI_COMM_SELF, id + round), id + round);
        MPI_Comm_split(MPI_COMM_SELF, id, 0, &comm);
        CHECK_EQ(sum_over(comm, id), id);
        MPI_Comm_free(&comm);
    }
    pthread_barrier_wait(&together);
    MPI_Comm_spawn(program, MPI_ARGV_NULL, id, MPI_INFO_NULL, 0, MPI_COMM_SELF, &comm, MPI_ERRCODES_IGNORE);
    CHECK_EQ(sum_over(comm, id), id);
    MPI_Comm_disconnect(&comm);
    return NULL;
}

int main(int argc, char **argv) {
    int provided, ids[THREADS];
    pthread_t threads[THREADS];
    MPI_Comm parent;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        CHECK_EQ(sum_over(parent, 1), size_of(MPI_COMM_WORLD));
        MPI_Comm_disconnect(&parent);
        return MPI_Finalize();
    }
    program = argv[0];
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        ids[i] = i + 1;
        pthread_create(&threads[i], NULL, share_self, &ids[i]);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Finalize();
    puts("ok");
}
