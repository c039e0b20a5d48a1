/* Every access under every synchronisation on every kind of window, and wrong uses of them.
 *
 * Usage: suite [INCREMENTS] */
#include <stddef.h>
#include <stdint.h>

#include "twins.h"

enum { CELLS = 40000, SUMS = 700 };
enum flavor { CREATE, ALLOCATE, SHARED, DYNAMIC, FLAVORS };
enum sync { FENCE, POST, LOCK, LOCK_ALL, SYNCS };

struct part {
    int64_t counter, maximum, flag, plain;
    int narrow, cells[CELLS];
    double sums[SUMS];
};

static int increments;
static MPI_Comm comm;
static int rank, ranks, next, previous;
static MPI_Win win;
static struct part *own, *mine;
static MPI_Aint *bases;

#define AT(target, field) (bases[target] + (MPI_Aint)offsetof(struct part, field))

static void open_window(enum flavor flavor) {
    if (flavor == SHARED) {
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    } else {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    }
    rank = rank_in(comm), ranks = size_of(comm);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    MPI_Aint base = 0;
    mine = own = new_twin(sizeof *own);
    if (flavor == CREATE) MPI_Win_create(to_mpi(mine), sizeof *own, 1, MPI_INFO_NULL, comm, &win);
    if (flavor == ALLOCATE) MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, comm, &mine, &win);
    if (flavor == SHARED) MPI_Win_allocate_shared(sizeof *own, 1, MPI_INFO_NULL, comm, &mine, &win);
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
        MPI_Win_attach(win, to_mpi(mine), sizeof *own);
        MPI_Get_address(address_for_mpi(mine), &base);
    }
    memset(mine, 0, sizeof *own);
    CHECK(bases = calloc((size_t)ranks, sizeof base));
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, comm);
}

static void close_window(void) {
    MPI_Win_free(&win);
    MPI_Comm_free(&comm);
    free(bases), free_twin(own);
}

static MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

/* Opens an epoch in which each rank accesses the next. */
static void begin(enum sync sync) {
    to_mpi(mine);
    MPI_Barrier(comm);
    if (sync == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (sync == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    if (sync == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (sync == POST) {
        MPI_Group origin = group_of(previous), target = group_of(next);
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        MPI_Group_free(&origin), MPI_Group_free(&target);
    }
}

static void end(enum sync sync) {
    if (sync == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (sync == POST) MPI_Win_complete(win), MPI_Win_wait(win);
    if (sync == LOCK) MPI_Win_unlock(next, win);
    if (sync == LOCK_ALL) MPI_Win_unlock_all(win);
    if (sync >= LOCK) MPI_Barrier(comm), MPI_Win_sync(win);
    from_mpi(mine);
}

/* `count` ints in two blocks, with `gap` ints between them. */
static MPI_Datatype halves(int count, int gap) {
    MPI_Datatype type;
    MPI_Type_vector(2, count / 2, count / 2 + gap, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void put_and_get(enum sync sync, int count, int gap) {
    int *out = new_twin(sizeof mine->cells), *in = new_twin(sizeof mine->cells);
    MPI_Datatype here = halves(count, 2 * gap), there = halves(count, gap);
    int half = count / 2;
    memset(mine->cells, 0, sizeof mine->cells);
    for (int at = 0; at < count; at++) out[at + at / half * 2 * gap] = at * ranks + rank + 1;
    begin(sync);
    MPI_Put(to_mpi(out), 1, here, next, AT(next, cells), 1, there, win);
    end(sync);
    for (int at = 0; at < count; at++)
        CHECK_EQ(mine->cells[at + at / half * gap], at * ranks + previous + 1);
    CHECK(mine->cells[count + gap] == 0 && (gap == 0 || mine->cells[half] == 0));
    begin(sync);
    MPI_Get(to_mpi(in), 1, here, next, AT(next, cells), 1, there, win);
    MPI_Type_free(&here), MPI_Type_free(&there);
    end(sync);
    from_mpi(in);
    for (int at = 0; at < count; at++)
        CHECK_EQ(in[at + at / half * 2 * gap], at * ranks + rank + 1);
    free_twin(out), free_twin(in);
}

/* All ranks update rank 0's part at once. */
static void contention(void) {
    double *ones = new_twin(sizeof mine->sums), *before = new_twin(sizeof mine->sums);
    int64_t one = 1, old, seen = 0, total = (int64_t)increments * ranks;
    int narrow_one = 1;
    MPI_Request request;
    for (int at = 0; at < SUMS; at++) ones[at] = 1;
    begin(LOCK_ALL);
    for (int round = 0; round < increments; round++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, AT(0, counter), MPI_SUM, win);
        MPI_Accumulate(&narrow_one, 1, MPI_INT, 0, AT(0, narrow), 1, MPI_INT, MPI_SUM, win);
        MPI_Rget_accumulate(to_mpi(ones), SUMS, MPI_DOUBLE, to_mpi(before), SUMS, MPI_DOUBLE, 0,
                            AT(0, sums), SUMS, MPI_DOUBLE, MPI_SUM, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        from_mpi(before);
        CHECK(before[SUMS - 1] >= round);
        MPI_Win_flush(0, win);
        MPI_Accumulate(&old, 1, MPI_INT64_T, 0, AT(0, maximum), 1, MPI_INT64_T, MPI_MAX, win);
        MPI_Win_flush_local(0, win);
        seen += old;
    }
    int64_t zero = 0, claim = rank + 1;
    MPI_Compare_and_swap(&claim, &zero, &old, MPI_INT64_T, 0, AT(0, flag), win);
    end(LOCK_ALL);
    CHECK_EQ(sum_over(comm, old == 0), 1);
    MPI_Allreduce(MPI_IN_PLACE, &seen, 1, MPI_INT64_T, MPI_SUM, comm);
    CHECK_EQ(seen, total * (total - 1) / 2);

    /* Only the exclusive lock makes this increment atomic. */
    for (int round = 0; round < increments; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&old, 1, MPI_INT64_T, 0, AT(0, plain), 1, MPI_INT64_T, win);
        MPI_Win_flush(0, win);
        old++;
        MPI_Put(&old, 1, MPI_INT64_T, 0, AT(0, plain), 1, MPI_INT64_T, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(comm), MPI_Win_sync(win);
    from_mpi(mine);
    free_twin(ones), free_twin(before);
    if (rank != 0) return;
    CHECK(mine->counter == total && mine->narrow == total && mine->plain == total);
    CHECK(mine->maximum == total - 1 && mine->sums[0] == total && mine->sums[SUMS - 1] == total);
}

/* A dynamic window's target does the range check, so the error may come with the flush. */
static int flushed(int code) {
    int later = MPI_Win_flush(next, win);
    return code != MPI_SUCCESS ? code : later;
}

static void misuse(void) {
    double two[2] = {-1, -1};
    MPI_Aint last = AT(next, sums[SUMS - 1]);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Put(two, 1, MPI_DOUBLE, next, last, 1, MPI_DOUBLE, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_flush(next, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(next, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(-5, next, 0, win), MPI_ERR_LOCKTYPE);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, win), MPI_ERR_RANK);
    begin(LOCK);
    CHECK_CLASS(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(flushed(MPI_Put(two, 2, MPI_DOUBLE, next, last, 2, MPI_DOUBLE, win)),
                MPI_ERR_RMA_RANGE);
    CHECK_CLASS(flushed(MPI_Get(two, 2, MPI_DOUBLE, next, last, 2, MPI_DOUBLE, win)),
                MPI_ERR_RMA_RANGE);
    CHECK_CLASS(MPI_Put(two, 2, MPI_DOUBLE, next, last, 1, MPI_DOUBLE, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Accumulate(two, 1, MPI_DOUBLE, next, last, 1, MPI_DOUBLE, MPI_BXOR, win),
                MPI_ERR_OP);
    CHECK_CLASS(MPI_Win_flush(next, win), MPI_SUCCESS);
    end(LOCK);
    CHECK(two[0] == -1 && mine->sums[SUMS - 1] >= 0);
}

/* The parts of a shared window follow each other, and one larger than memory fails on all ranks. */
static void sharing(void) {
    MPI_Aint size;
    MPI_Win huge;
    int unit;
    struct part *theirs;
    MPI_Win_shared_query(win, next, &size, &unit, &theirs);
    CHECK(size == sizeof *own && theirs == mine + (next - rank));
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    size = rank == ranks - 1 ? (MPI_Aint)1 << 46 : 8;
    CHECK_CLASS(MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, comm, &theirs, &huge),
                MPI_ERR_NO_MEM);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    increments = argc > 1 ? atoi(argv[1]) : 200;
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        open_window(flavor);
        for (enum sync sync = 0; sync < SYNCS; sync++)
            for (int count = 2; count < CELLS; count *= 140)
                for (int gap = 0; gap <= 3; gap += 3) put_and_get(sync, count, gap);
        contention();
        misuse();
        if (flavor == SHARED) sharing();
        close_window();
    }
    if (rank_in(MPI_COMM_WORLD) == 0) puts("ok");
    return MPI_Finalize();
}
