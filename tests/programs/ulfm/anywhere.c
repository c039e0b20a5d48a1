/* All ranks but one die, at random times, while they go through every kind of collective call. Each
 * call must give the right result or one of ULFM's errors. The argument is a seed. */
#include <signal.h>
#include <sys/time.h>

#include "check.h"

#define COUNT 40000

static int numbers[COUNT], results[COUNT];
static MPI_Win win = MPI_WIN_NULL;
static MPI_File file = MPI_FILE_NULL;

static int fails(int code, const char *call) {
    int error_class = class_of(code);
    if (code && error_class != MPIX_ERR_PROC_FAILED && error_class != MPIX_ERR_REVOKED) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(code, text, &error_class);
        fprintf(stderr, "check failed: %s: %s\n", call, text);
    }
    return code;
}

#define TRY(call) do { if (fails(call, #call)) return 1; } while (0)

static int collectives(MPI_Comm comm, int count) {
    int rank = rank_in(comm), size = size_of(comm), root = count % size;
    MPI_Request request;
    for (int i = 0; i < count; i++) numbers[i] = rank + i;
    TRY(MPI_Allreduce(numbers, results, count, MPI_INT, MPI_MAX, comm));
    for (int i = 0; i < count; i++) CHECK_EQ(results[i], size - 1 + i);
    TRY(MPI_Alltoall(numbers, count / size, MPI_INT, results, count / size, MPI_INT, comm));
    if (count >= size) CHECK_EQ(results[count / size * (size - 1)], size - 1 + count / size * rank);
    TRY(MPI_Iscan(numbers, results, count, MPI_INT, MPI_MAX, comm, &request));
    TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(results[count - 1], rank + count - 1);
    TRY(MPI_Bcast_init(numbers, count, MPI_INT, root, comm, MPI_INFO_NULL, &request));
    int code = MPI_Start(&request);
    code = code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    TRY(code);
    CHECK_EQ(numbers[count - 1], root + count - 1);
    return 0;
}

static int constructors(MPI_Comm comm) {
    MPI_Comm made;
    MPI_Group group;
    MPI_Request request;
    TRY(MPI_Comm_split(comm, rank_in(comm) % 2, 0, &made));
    MPI_Comm_free(&made);
    TRY(MPI_Comm_idup(comm, &made, &request));
    TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Comm_free(&made);
    MPI_Comm_group(comm, &group);
    TRY(MPI_Comm_create_group(comm, group, 0, &made));
    return MPI_Comm_free(&made);
}

static int window(MPI_Comm comm) {
    int *cell, one = 1, size = size_of(comm);
    TRY(MPI_Win_allocate(sizeof one, 1, MPI_INFO_NULL, comm, &cell, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int target = 0; target < size; target++) {
        TRY(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
        TRY(MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win));
        TRY(MPI_Win_unlock(target, win));
    }
    TRY(MPI_Win_fence(0, win));
    CHECK_EQ(*cell, size);
    return fails(MPI_Win_free(&win), "MPI_Win_free");
}

static int shared_file(MPI_Comm comm) {
    int rank = rank_in(comm), size = size_of(comm), read = -1;
    TRY(MPI_File_open(comm, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    TRY(MPI_File_write_at_all(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    TRY(MPI_Barrier(comm));
    TRY(MPI_File_read_at_all(file, 4 * (size - 1 - rank), &read, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(read, size - 1 - rank);
    return fails(MPI_File_close(&file), "MPI_File_close");
}

static int work(MPI_Comm comm, int seed) {
    for (int round = seed;; round++) {
        for (int i = 0; i < 5; i++) if (collectives(comm, i ? i : COUNT)) return 1;
        if (round % 3 == 0 ? constructors(comm) : round % 3 == 1 ? window(comm) : shared_file(comm)) return 1;
    }
}

int main(int argc, char **argv) {
    MPI_Comm comm, broken;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int seed = atoi(argv[1]), rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    srand(seed * size + rank + 1);
    if (rank != seed % size) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + rand() % 400000}, NULL);
    CHECK(!MPIX_Comm_shrink(MPI_COMM_WORLD, &comm));
    while (size_of(comm) > 1) {
        work(comm, seed);
        CHECK(!MPIX_Comm_revoke(broken = comm));
        if (win != MPI_WIN_NULL) fails(MPI_Win_free(&win), "MPI_Win_free");
        if (file != MPI_FILE_NULL) fails(MPI_File_close(&file), "MPI_File_close");
        CHECK(!MPIX_Comm_shrink(broken, &comm) && !MPI_Comm_free(&broken));
    }
    CHECK(!MPI_Finalize());
    puts("ok");
}
