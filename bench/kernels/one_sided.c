/* One-sided and file kernels. */
#include "kernel.h"

enum { BLOCKS_PER_RANK = 1024 };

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

/* One collective write in which the ranks' blocks take turns. The size is a block's. */
static void write_interleaved(Batch *batch) {
    int bytes = batch->size * BLOCKS_PER_RANK;
    unsigned char *out = outgoing(bytes), *in = incoming(bytes);
    fill(out, bytes, batch->seed + batch->rank);
    MPI_Datatype blocks;
    MPI_Type_vector(BLOCKS_PER_RANK, batch->size, batch->size * batch->ranks, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(batch->comm, "interleaved", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, batch->rank * batch->size, MPI_BYTE, blocks, "native", MPI_INFO_NULL);
    TIMED(batch, MPI_File_write_at_all(file, 0, out, bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    MPI_Barrier(batch->comm);
    MPI_File_read_at_all(file, 0, in, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(holds(in, bytes, batch->seed + batch->rank));
    MPI_File_close(&file);
    MPI_Type_free(&blocks);
}

const Kernel ONE_SIDED_KERNELS[] = {
    {"put", put}, {"get", get}, {"fetch-and-op", fetch_and_op}, {"write", write_interleaved}, {0}};
