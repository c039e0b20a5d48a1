/* Preloaded into a one-sided benchmark that checks no data. When a window is freed, each rank compares the buffers of
 * its furthest access with the target's memory, which it fetches by a message. It needs two ranks, and data of bytes. */
#include "check.h"

static struct {
    MPI_Aint displacement, len;
    const unsigned char *origin, *result;
} kept;

/* Keeps the access that reaches furthest. Its buffer gets bytes that no benchmark would choose. */
static void note(const void *origin, const void *result, int count, MPI_Datatype type, MPI_Aint displacement) {
    int size;
    PMPI_Type_size(type, &size);
    CHECK_EQ(size, 1);
    if (kept.len > 0 && displacement <= kept.displacement) return;
    kept.displacement = displacement, kept.len = count, kept.origin = origin, kept.result = result;
    for (int i = 0; i < count; i++) ((unsigned char *)origin)[i] = 1 + (displacement + i) % 89;
}

int MPI_Put(const void *origin, int count, MPI_Datatype type, int rank, MPI_Aint at, int n, MPI_Datatype t, MPI_Win win) {
    note(origin, NULL, count, type, at);
    return PMPI_Put(origin, count, type, rank, at, n, t, win);
}

int MPI_Get(void *origin, int count, MPI_Datatype type, int rank, MPI_Aint at, int n, MPI_Datatype t, MPI_Win win) {
    note(origin, NULL, count, type, at);
    return PMPI_Get(origin, count, type, rank, at, n, t, win);
}

int MPI_Fetch_and_op(const void *origin, void *result, MPI_Datatype type, int rank, MPI_Aint at, MPI_Op op, MPI_Win win) {
    CHECK(op == MPI_SUM);
    note(origin, result, 1, type, at);
    return PMPI_Fetch_and_op(origin, result, type, rank, at, op, win);
}

int MPI_Get_accumulate(const void *origin, int count, MPI_Datatype type, void *result, int m, MPI_Datatype r, int rank,
                       MPI_Aint at, int n, MPI_Datatype t, MPI_Op op, MPI_Win win) {
    CHECK(op == MPI_SUM);
    note(origin, result, count, type, at);
    return PMPI_Get_accumulate(origin, count, type, result, m, r, rank, at, n, t, op, win);
}

int MPI_Win_free(MPI_Win *win) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Aint ours[2] = {kept.displacement, kept.len}, theirs[2];
    unsigned char *base, *target = malloc(kept.len + 1);
    int found, other = 1 - rank_in(world);
    PMPI_Win_get_attr(*win, MPI_WIN_BASE, &base, &found);
    PMPI_Sendrecv(ours, 2, MPI_AINT, other, 0, theirs, 2, MPI_AINT, other, 0, world, MPI_STATUS_IGNORE);
    PMPI_Sendrecv(base + theirs[0], theirs[1], MPI_BYTE, other, 0, target, kept.len, MPI_BYTE, other, 0, world,
                  MPI_STATUS_IGNORE);
    for (MPI_Aint i = 0; i < kept.len; i++)
        CHECK_EQ(target[i], (unsigned char)(kept.origin[i] + (kept.result ? kept.result[i] : 0)));
    if (kept.len > 0) printf("the access moved the right bytes\n");
    kept.len = 0;
    free(target);
    return PMPI_Win_free(win);
}
