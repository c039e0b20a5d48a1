/* Every blocking collective on blocks of 8 bytes, a split, a window and a collective write, all
 * checked. Rank 0 prints the most that any rank holds at the end. */
#include "check.h"

static int me, size;
static MPI_Comm world;

static long private_kibibytes(void) {
    long value = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "RssAnon: %ld", &value);
    fclose(status);
    return value;
}

static void collectives(void) {
    int *ones = malloc(size * sizeof *ones), *places = malloc(size * sizeof *places);
    int *offsets = malloc(size * sizeof *offsets);
    long *out = malloc(size * sizeof *out), *in = malloc(size * sizeof *in), mine = me, got = -1;
    long sum = (long)size * (size - 1) / 2;
    MPI_Datatype *types = malloc(size * sizeof *types);
    for (int rank = 0; rank < size; rank++) {
        ones[rank] = 1, places[rank] = rank, offsets[rank] = 8 * rank, types[rank] = MPI_LONG;
        out[rank] = (long)me * size + rank;
    }
/* Checks what a call has left for each rank, and spoils it for the next call. */
#define EACH_IS(expected) for (long rank = 0; rank < size; in[rank++] = -1) CHECK_EQ(in[rank], expected)
#define GOT(expected) do { CHECK_EQ(got, expected); got = -1; } while (0)

    MPI_Barrier(world);
    /* The first rank of a node, which holds the most as a root, and another. */
    for (int turn = 0; turn < 2; turn++) {
        int root = turn * size / 3;
        got = me;
        MPI_Bcast(&got, 1, MPI_LONG, root, world); GOT(root);
        MPI_Reduce(&mine, &got, 1, MPI_LONG, MPI_SUM, root, world); GOT(me == root ? sum : -1);
        MPI_Scatter(out, 1, MPI_LONG, &got, 1, MPI_LONG, root, world); GOT((long)root * size + me);
        MPI_Scatterv(out, ones, places, MPI_LONG, &got, 1, MPI_LONG, root, world); GOT((long)root * size + me);
        MPI_Gather(&mine, 1, MPI_LONG, in, 1, MPI_LONG, root, world); if (me == root) EACH_IS(rank);
        MPI_Gatherv(&mine, 1, MPI_LONG, in, ones, places, MPI_LONG, root, world); if (me == root) EACH_IS(rank);
    }
    MPI_Allreduce(&mine, &got, 1, MPI_LONG, MPI_SUM, world); GOT(sum);
    MPI_Scan(&mine, &got, 1, MPI_LONG, MPI_SUM, world); GOT(mine * (mine + 1) / 2);
    MPI_Exscan(&mine, &got, 1, MPI_LONG, MPI_SUM, world); if (me) GOT(mine * (mine - 1) / 2);
    MPI_Reduce_scatter_block(out, &got, 1, MPI_LONG, MPI_SUM, world); GOT((sum + me) * size);
    MPI_Reduce_scatter(out, &got, ones, MPI_LONG, MPI_SUM, world); GOT((sum + me) * size);
    MPI_Allgather(&mine, 1, MPI_LONG, in, 1, MPI_LONG, world); EACH_IS(rank);
    MPI_Allgatherv(&mine, 1, MPI_LONG, in, ones, places, MPI_LONG, world); EACH_IS(rank);
    MPI_Alltoall(out, 1, MPI_LONG, in, 1, MPI_LONG, world); EACH_IS(rank * size + me);
    MPI_Alltoallv(out, ones, places, MPI_LONG, in, ones, places, MPI_LONG, world); EACH_IS(rank * size + me);
    MPI_Alltoallw(out, ones, offsets, types, in, ones, offsets, types, world); EACH_IS(rank * size + me);
    /* A node's ranks share a segment only after some calls. */
    for (int call = 0; call < 16; call++) {
        MPI_Allreduce(&mine, &got, 1, MPI_LONG, MPI_SUM, world); GOT(sum);
    }
}

static void split(void) {
    MPI_Comm half;
    MPI_Comm_split(world, me % 2, -me, &half);
    CHECK_EQ(rank_in(half), (size - 1 - me) / 2);
    CHECK_EQ(sum_over(half, 1), (size + 1 - me % 2) / 2);
    MPI_Comm_free(&half);
}

static void window(void) {
    long *cell, mine = me;
    MPI_Win window;
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, world, &cell, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&mine, 1, MPI_LONG, (me + size / 2) % size, 0, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(*cell, (me + size - size / 2) % size);
    MPI_Win_free(&window);
}

static void file(void) {
    long mine = me, got = -1;
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(world, "ranks", mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    CHECK_EQ(MPI_File_write_at_all(file, 8L * me, &mine, 1, MPI_LONG, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(MPI_File_read_at_all(file, 8L * (size - 1 - me), &got, 1, MPI_LONG, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(got, size - 1 - me);
    CHECK_EQ(MPI_File_close(&file), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    world = MPI_COMM_WORLD, me = rank_in(world), size = size_of(world);
    struct { const char *name; void (*run)(void); } parts[] = {
        {"collectives", collectives}, {"a split", split}, {"a window", window}, {"a file", file}};
    for (int part = 0; part < 4; part++) {
        double start = MPI_Wtime();
        parts[part].run();
        long held[2] = {open_descriptors(), private_kibibytes()};
        MPI_Allreduce(MPI_IN_PLACE, held, 2, MPI_LONG, MPI_MAX, world);
        if (me == 0)
            printf("%d ranks, after %s (%.1f s): at most %ld descriptors and %ld KiB of private memory\n", size,
                   parts[part].name, MPI_Wtime() - start, held[0], held[1]), fflush(stdout);
    }
    MPI_Finalize();
}
