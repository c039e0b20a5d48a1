/* Neighbours lock and access the program's own memory in a rank that is stopped, with all its threads.
 * Then that rank is in and out of MPI, so that accumulates by the kernel and by message meet. */
#define _GNU_SOURCE
#include "check.h"

#include <signal.h>
#include <stdint.h>
#include <sys/uio.h>

enum { LONG = 1 << 16, ADDS = 3000, PIECES = 40 };
enum { COUNTER, SWAPPED, LAST, ARRAY, WORDS = ARRAY + LONG };

typedef struct {
    MPI_Win win;
    MPI_Aint base;
} Window;

static int rank, target;
static pid_t target_pid;
static int64_t data[LONG], got[LONG];

static MPI_Aint at(Window window, int word) { return window.base + word * sizeof(int64_t); }

static int is_stopped(void) {
    char path[64], state = 0;
    sprintf(path, "/proc/%d/stat", target_pid);
    FILE *file = fopen(path, "r");
    CHECK_EQ(fscanf(file, "%*d (%*[^)]) %c", &state), 1);
    fclose(file);
    return state == 'T';
}

static void access_stopped(Window window) {
    int64_t one = 1, mine = rank + 1, before = rank, old = -1;
    while (!is_stopped()) usleep(1000);
    for (int word = 0; word < LONG; word++) data[word] = word * mine;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window.win);
    MPI_Put(data, LONG, MPI_INT64_T, target, at(window, ARRAY), LONG, MPI_INT64_T, window.win);
    MPI_Win_flush(target, window.win);
    MPI_Accumulate(data, 100, MPI_INT64_T, target, at(window, ARRAY), 100, MPI_INT64_T, MPI_SUM, window.win);
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, at(window, COUNTER), MPI_SUM, window.win);
    MPI_Win_flush(target, window.win);
    CHECK_EQ(old, rank);
    for (int attempt = 0; attempt < 2; attempt++) {
        MPI_Compare_and_swap(&mine, &before, &old, MPI_INT64_T, target, at(window, SWAPPED), window.win);
        MPI_Win_flush(target, window.win);
        CHECK_EQ(old, rank + attempt);
    }
    MPI_Get(got, LONG, MPI_INT64_T, target, at(window, ARRAY), LONG, MPI_INT64_T, window.win);
    MPI_Win_unlock(target, window.win);
    for (int word = 0; word < LONG; word++) CHECK_EQ(got[word], data[word] * (word < 100 ? 2 : 1));
}

/* Rows of any length, so that an access by the kernel could overtake one by message. */
static void add_in_rows(Window window) {
    int64_t one = 1, last = -1;
    MPI_Win_lock_all(0, window.win);
    for (int add = 0; add < ADDS; add++) {
        MPI_Fetch_and_op(&one, &got[add], MPI_INT64_T, target, at(window, COUNTER), MPI_SUM, window.win);
        data[add] = add;
        if (rank == 0)
            MPI_Accumulate(&data[add], 1, MPI_INT64_T, target, at(window, LAST), 1, MPI_INT64_T, MPI_REPLACE, window.win);
        if (rand() % 8 == 0) MPI_Win_flush(target, window.win);
    }
    MPI_Win_unlock_all(window.win);
    for (int add = 0; add < ADDS; last = got[add++]) CHECK(got[add] > last);
}

static void use(Window window, int64_t *memory) {
    MPI_Request all_have_added;
    memset(memory, 0, WORDS * sizeof *memory);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == target) {
        raise(SIGSTOP);
    } else {
        if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        access_stopped(window);
        if (rank + 1 < target) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
        else kill(target_pid, SIGCONT);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != target) add_in_rows(window);
    MPI_Ibarrier(MPI_COMM_WORLD, &all_have_added);
    for (int done = 0; !done; usleep(50)) MPI_Test(&all_have_added, &done, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != target) return;
    CHECK_EQ(memory[COUNTER], target * (ADDS + 1));
    CHECK_EQ(memory[LAST], ADDS - 1);
}

static MPI_Aint address_in_target(void *memory) {
    MPI_Aint address;
    MPI_Get_address(memory, &address);
    MPI_Bcast(&address, 1, MPI_AINT, target, MPI_COMM_WORLD);
    return address;
}

static void use_attached(MPI_Win win, int64_t *memory) {
    int64_t stray = 7;
    MPI_Win_attach(win, memory, WORDS * sizeof *memory);
    Window window = {win, address_in_target(memory)};
    use(window, memory);
    MPI_Win_detach(win, memory);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Put(&stray, 1, MPI_INT64_T, target, at(window, LAST), 1, MPI_INT64_T, win);
        CHECK_CLASS(MPI_Win_unlock(target, win), MPI_ERR_RMA_RANGE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(memory[LAST] != stray);
}

/* More than neighbours are told of. */
static void use_many_pieces(MPI_Win win) {
    static int64_t pieces[PIECES][2];
    for (int piece = 0; piece < PIECES; piece++) MPI_Win_attach(win, pieces[piece], sizeof(int64_t));
    Window window = {win, address_in_target(pieces)};
    for (int64_t piece = 0; piece < PIECES && rank == 0; piece++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Put(&piece, 1, MPI_INT64_T, target, at(window, 2 * piece), 1, MPI_INT64_T, win);
        CHECK_EQ(MPI_Win_unlock(target, win), MPI_SUCCESS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int piece = 0; piece < PIECES && rank == target; piece++) CHECK_EQ(pieces[piece][0], piece);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), target = size_of(MPI_COMM_WORLD) - 1, target_pid = getpid();
    MPI_Bcast(&target_pid, 1, MPI_INT, target, MPI_COMM_WORLD);
    /* A stopped rank would answer no call. */
    MPI_Alltoall(data, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
    struct iovec here = {got, 1}, there = {(void *)address_in_target(data), 1};
    if (sum_over(MPI_COMM_WORLD, process_vm_readv(target_pid, &here, 1, &there, 1, 0) != 1)) {
        if (rank == 0) puts("forbidden");
        return MPI_Finalize();
    }
    int64_t *heap = malloc(WORDS * sizeof *heap), *given;
    MPI_Alloc_mem(WORDS * sizeof *given, MPI_INFO_NULL, &given);
    MPI_Win win;
    MPI_Win_create(heap, WORDS * sizeof *heap, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    use((Window){win, 0}, heap);
    MPI_Win_free(&win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    use_attached(win, heap);
    use_attached(win, given);
    use_many_pieces(win);
    MPI_Win_free(&win);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
