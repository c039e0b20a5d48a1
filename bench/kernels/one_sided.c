/* One-sided kernels. */
#include "kernel.h"

typedef struct {
    MPI_Win handle;
    unsigned char *memory;
} Window;

/* Rank 0 accesses rank 1 under a shared lock. */
static Window open_window(const Batch *batch) {
    Window window;
    MPI_Win_allocate(batch->size, 1, MPI_INFO_NULL, batch->comm, &window.memory, &window.handle);
    MPI_Win_lock_all(0, window.handle);
    fill(window.memory, batch->size, batch->seed);
    MPI_Win_sync(window.handle);
    MPI_Barrier(batch->comm);
    return window;
}

static void end_accesses(const Batch *batch, Window window) {
    MPI_Barrier(batch->comm);
    MPI_Win_sync(window.handle);
    MPI_Win_unlock_all(window.handle);
}

static void put(Batch *batch) {
    Window window = open_window(batch);
    int size = batch->size;
    unsigned char *out = outgoing(size);
    fill(out, size, batch->seed + 1);
    if (batch->rank == 0)
        TIMED(batch, MPI_Put(out, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window.handle);
              MPI_Win_flush(1, window.handle));
    end_accesses(batch, window);
    CHECK(batch->rank != 1 || holds(window.memory, size, batch->seed + 1));
    MPI_Win_free(&window.handle);
}

static void get(Batch *batch) {
    Window window = open_window(batch);
    int size = batch->size;
    unsigned char *in = incoming(size);
    if (batch->rank == 0)
        TIMED(batch, MPI_Get(in, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window.handle);
              MPI_Win_flush(1, window.handle));
    end_accesses(batch, window);
    CHECK(batch->rank != 0 || holds(in, size, batch->seed));
    MPI_Win_free(&window.handle);
}

static void fetch_and_op(Batch *batch) {
    uint64_t one = 1, seen, expected;
    CHECK(batch->size >= sizeof one);
    Window window = open_window(batch);
    memcpy(&expected, window.memory, sizeof expected);
    if (batch->rank == 0)
        TIMED(batch, MPI_Fetch_and_op(&one, &seen, MPI_UINT64_T, 1, 0, MPI_SUM, window.handle);
              MPI_Win_flush(1, window.handle); CHECK(seen == expected++));
    end_accesses(batch, window);
    MPI_Win_free(&window.handle);
}

const Kernel ONE_SIDED_KERNELS[] = {{"put", put}, {"get", get}, {"fetch-and-op", fetch_and_op}, {0}};
