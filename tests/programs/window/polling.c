/* Rank 0 polls a flag with calls that have nothing to wait for. The last rank sets it, but only
 * after it has used another window of rank 0's, so each way of polling must serve both windows. */
#include "check.h"

enum flavor { CREATE, ALLOCATE, SHARED, DYNAMIC, FLAVORS };

/* The first ways open epochs of their own. Those before FETCH_ALONE can poll any rank. */
enum way {
    LOCK, LOCK_ALL, FLUSH, FLUSH_LOCAL, FLUSH_ALL, FLUSH_LOCAL_ALL, FETCH, SWAP, WAIT, TEST, WAITALL,
    TESTANY, FETCH_ALONE, SWAP_ALONE, GET_ALONE, PUT_ALONE, RPUT, SYNC, WIN_TEST, FENCE, IPROBE,
    WAIT_NULL, TEST_NULL, TESTANY_NULL, WAYS
};

static MPI_Win win, other, alone;
static volatile int *flag;

/* The flag is followed by a word that nobody reads. */
static int look(enum way way, int target, MPI_Aint at) {
    int seen = 0, never = -1, done = 0, index;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    if (way == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    if (way == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (way <= FLUSH_LOCAL_ALL || way == GET_ALONE) MPI_Get(&seen, 1, MPI_INT, target, at, 1, MPI_INT, win);
    if (way == FETCH || way == FETCH_ALONE) MPI_Fetch_and_op(&done, &seen, MPI_INT, target, at, MPI_SUM, win);
    if (way == SWAP || way == SWAP_ALONE) MPI_Compare_and_swap(&never, &never, &seen, MPI_INT, target, at, win);
    if (way >= WAIT && way <= TESTANY) MPI_Rget(&seen, 1, MPI_INT, target, at, 1, MPI_INT, win, &request);
    if (way == RPUT) MPI_Rput(&never, 1, MPI_INT, target, at + sizeof seen, 1, MPI_INT, win, &request);
    switch (way) {
    case LOCK: MPI_Win_unlock(target, win); break;
    case LOCK_ALL: MPI_Win_unlock_all(win); break;
    case FLUSH: case FETCH: case SWAP: MPI_Win_flush(target, win); break;
    case FLUSH_LOCAL: MPI_Win_flush_local(target, win); break;
    case FLUSH_ALL: MPI_Win_flush_all(win); break;
    case FLUSH_LOCAL_ALL: MPI_Win_flush_local_all(win); break;
    case WAIT: case RPUT: case WAIT_NULL: MPI_Wait(&request, &status); break;
    case WAITALL: MPI_Waitall(1, &request, &status); break;
    case TEST: case TEST_NULL: while (!done) MPI_Test(&request, &done, &status); break;
    case TESTANY: case TESTANY_NULL: while (!done) MPI_Testany(1, &request, &index, &done, &status); break;
    case PUT_ALONE: MPI_Put(&never, 1, MPI_INT, target, at + sizeof seen, 1, MPI_INT, win); break;
    case SYNC: MPI_Win_sync(win); break;
    case WIN_TEST: MPI_Win_post(MPI_GROUP_EMPTY, 0, alone), MPI_Win_test(alone, &done); break;
    case FENCE: MPI_Win_fence(0, alone); break;
    case IPROBE: MPI_Iprobe(0, 0, MPI_COMM_SELF, &done, &status), CHECK_EQ(done, 1); break;
    default: break;
    }
    return way >= PUT_ALONE ? *flag : seen;
}

static void poll_once(MPI_Comm comm, enum way way, int target, MPI_Aint at) {
    static int number;
    int rank = rank_in(comm), last = size_of(comm) - 1;
    number++;
    if (rank == 0) {
        if (way > LOCK_ALL) MPI_Win_lock_all(0, win);
        MPI_Send(NULL, 0, MPI_INT, last, 0, comm);
        while (look(way, target, at) != number) {}
        if (way > LOCK_ALL) MPI_Win_unlock_all(win);
    } else if (rank == last) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, other);
        MPI_Put(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, other);
        MPI_Win_unlock(0, other);
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Accumulate(&number, 1, MPI_INT, target, at, 1, MPI_INT, MPI_REPLACE, win);
        MPI_Win_unlock(target, win);
    }
    MPI_Barrier(comm);
}

static void poll_in_every_way(MPI_Comm comm, enum flavor flavor) {
    static int own[2], others;
    MPI_Aint at = 0;
    flag = own;
    MPI_Win_create(&others, sizeof others, 1, MPI_INFO_NULL, comm, &other);
    if (flavor == CREATE) MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, comm, &win);
    if (flavor == ALLOCATE) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &flag, &win);
    if (flavor == SHARED) MPI_Win_allocate_shared(sizeof own, 1, MPI_INFO_NULL, comm, &flag, &win);
    if (flavor == DYNAMIC) MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win), MPI_Win_attach(win, own, sizeof own);
    for (int target = 0; target < size_of(comm) - 1; target++) {
        if (flavor == DYNAMIC) MPI_Get_address(own, &at);
        MPI_Bcast(&at, 1, MPI_AINT, target, comm);
        for (enum way way = 0; way < (target == 0 ? WAYS : FETCH_ALONE); way++) poll_once(comm, way, target, at);
    }
    MPI_Win_free(&win), MPI_Win_free(&other);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm node;
    MPI_Request unreceived;
    void *nothing;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Win_allocate(0, 1, MPI_INFO_NULL, MPI_COMM_SELF, &nothing, &alone);
    MPI_Isend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &unreceived);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++)
        if (flavor != SHARED || size_of(node) == size_of(MPI_COMM_WORLD)) poll_in_every_way(MPI_COMM_WORLD, flavor);
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&unreceived, MPI_STATUS_IGNORE);
    MPI_Win_free(&alone);
    MPI_Comm_free(&node);
    if (rank_in(MPI_COMM_WORLD) == 0) puts("ok");
    return MPI_Finalize();
}
