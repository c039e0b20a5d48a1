/* usage: checked [BYTES]
 * Two ranks move data in every way, from several threads, and look at every byte that they get.
 * With BYTES, rank 1 instead receives that many into a block that is too short. */
#include <pthread.h>

#include "check.h"

static const int SIZES[] = {1, 40, 3000, 20000, 60000, 1 << 20};
static int rank;

static void *exchange(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument;
    for (int round = 0; round < 4; round++)
        for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
            int size = SIZES[i];
            char *out = malloc(size), *in = malloc(size), *expected = malloc(size);
            memset(out, 1 + rank, size);
            memset(expected, 2 - rank, size);
            MPI_Request request;
            MPI_Irecv(in, size, MPI_CHAR, !rank, 0, comm, &request);
            MPI_Send(out, size, MPI_CHAR, !rank, 0, comm);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(memcmp(in, expected, size) == 0);
            MPI_Allreduce(out, in, size, MPI_SIGNED_CHAR, MPI_SUM, comm);
            CHECK_EQ(in[size - 1], 3);
            free(out), free(in), free(expected);
        }
    MPI_Comm_free(&comm);
    return NULL;
}

/* Padding that was sent must not make the answer look uninitialised. Over TCP, memcheck reports the send itself. */
static void answer_padding(void) {
    enum { SIZE = 8192 };
    for (int round = 0; round < 4; round++) {
        char *data = malloc(SIZE);
        if (rank == 0) MPI_Send(data, SIZE, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(data, SIZE, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(memset(data, 7, SIZE), SIZE, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        CHECK_EQ(data[100], 7);
        free(data);
    }
}

static void use_a_window_and_a_file(void) {
    enum { SIZE = 1 << 19 };
    char *exposed = malloc(SIZE), *data = memset(malloc(SIZE), 5, SIZE), *got = malloc(SIZE);
    MPI_Win window;
    MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(data, SIZE, MPI_CHAR, !rank, 0, SIZE, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    MPI_Get(got, SIZE, MPI_CHAR, !rank, 0, SIZE, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(memcmp(exposed, data, SIZE) == 0 && memcmp(got, data, SIZE) == 0);
    MPI_Win_free(&window);

    MPI_File file;
    MPI_Request request;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(MPI_COMM_SELF, rank ? "one" : "zero", mode, MPI_INFO_NULL, &file), 0);
    MPI_File_iwrite_at(file, 0, data, SIZE, MPI_CHAR, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_iread_at(file, 0, memset(got, 0, SIZE), SIZE, MPI_CHAR, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(memcmp(got, data, SIZE) == 0);
    MPI_File_close(&file);
    free(exposed), free(data), free(got);
}

static void overflow(int size) {
    char *data = calloc(rank ? size - 8 : size, 1);
    if (rank == 0) MPI_Send(data, size, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(data, size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free(data);
}

int main(int argc, char **argv) {
    int provided, threads = getenv("ONE_THREAD") ? 0 : 2;
    MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    rank = rank_in(MPI_COMM_WORLD);
    if (argc > 1) {
        overflow(atoi(argv[1]));
        return MPI_Finalize();
    }
    MPI_Comm comms[3];
    pthread_t others[2];
    for (int i = 0; i <= threads; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < threads; i++) pthread_create(&others[i], NULL, exchange, &comms[i + 1]);
    exchange(&comms[0]);
    for (int i = 0; i < threads; i++) pthread_join(others[i], NULL);
    if (!getenv("FERRULE_TRANSPORTS")) answer_padding();
    use_a_window_and_a_file();
    return MPI_Finalize();
}
