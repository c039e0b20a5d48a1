/* File kernels. Each rank moves its blocks in one call, and the size is a block's. */
#include "kernel.h"

enum { BLOCKS_PER_RANK = 1024 };

/* Without these, a kernel is a collective write in which the ranks' blocks take turns. */
enum { READS = 1, CONTIGUOUS = 2, INDEPENDENT = 4 };

static MPI_File open_with_view(const Batch *batch, int is_contiguous) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(batch->comm, "blocks", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Datatype blocks;
    MPI_Type_vector(BLOCKS_PER_RANK, batch->size, batch->size * batch->ranks, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
    MPI_Offset start = batch->rank * batch->size * (is_contiguous ? BLOCKS_PER_RANK : 1);
    MPI_File_set_view(file, start, MPI_BYTE, is_contiguous ? MPI_BYTE : blocks, "native", MPI_INFO_NULL);
    MPI_Type_free(&blocks);
    return file;
}

static void transfer(const Batch *batch, MPI_File file, int how, unsigned char *bytes) {
    int count = batch->size * BLOCKS_PER_RANK, alone = how & INDEPENDENT;
    if (how & READS)
        (alone ? MPI_File_read_at : MPI_File_read_at_all)(file, 0, bytes, count, MPI_BYTE, MPI_STATUS_IGNORE);
    else
        (alone ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, bytes, count, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void access_file(Batch *batch, int how) {
    size_t bytes = batch->size * BLOCKS_PER_RANK;
    CHECK(bytes <= INT32_MAX);
    unsigned char *out = outgoing(bytes), *in = incoming(bytes);
    fill(out, bytes, batch->seed + batch->rank);
    MPI_File file = open_with_view(batch, how & CONTIGUOUS);
    if (how & READS) transfer(batch, file, 0, out);
    MPI_Barrier(batch->comm);
    TIMED(batch, transfer(batch, file, how, how & READS ? in : out));
    MPI_Barrier(batch->comm);
    if (!(how & READS)) transfer(batch, file, READS, in);
    CHECK(holds(in, bytes, batch->seed + batch->rank));
    MPI_File_close(&file);
}

static void write_all(Batch *batch) { access_file(batch, 0); }
static void read_all(Batch *batch) { access_file(batch, READS); }
static void write_alone(Batch *batch) { access_file(batch, INDEPENDENT); }
static void read_alone(Batch *batch) { access_file(batch, READS | INDEPENDENT); }
static void write_run_all(Batch *batch) { access_file(batch, CONTIGUOUS); }
static void read_run_all(Batch *batch) { access_file(batch, READS | CONTIGUOUS); }
static void write_run_alone(Batch *batch) { access_file(batch, CONTIGUOUS | INDEPENDENT); }
static void read_run_alone(Batch *batch) { access_file(batch, READS | CONTIGUOUS | INDEPENDENT); }

const Kernel FILE_KERNELS[] = {{"write", write_all},
                               {"read", read_all},
                               {"write-independent", write_alone},
                               {"read-independent", read_alone},
                               {"write-contiguous", write_run_all},
                               {"read-contiguous", read_run_all},
                               {"write-contiguous-independent", write_run_alone},
                               {"read-contiguous-independent", read_run_alone},
                               {0}};
