/* Rank 1 holds rank 0's lock, while the others ask for it one by one and fall asleep. They must
 * get it in that order. Their sleeps have no time limit, so each must be woken.
 *
 * Usage: handover allocate|shared */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "check.h"

enum { TARGET, HOLDER, MOST_RANKS = 64 };

/* In a file, so that no message wakes anyone. */
static struct {
    atomic_int asleep[MOST_RANKS], done[MOST_RANKS];
} *board;

static int rank;
static __thread int sleeps_for_ever;

/* The library sleeps in these calls. The kernel writes to the limit, so it gets a copy. */
int ppoll(struct pollfd *descriptors, nfds_t count, const struct timespec *limit, const sigset_t *mask) {
    struct timespec left = limit ? *limit : (struct timespec){0};
    int for_ever = sleeps_for_ever && (!limit || left.tv_sec || left.tv_nsec);
    if (for_ever) board->asleep[rank] = 1;
    return syscall(SYS_ppoll, descriptors, count, for_ever || !limit ? NULL : &left, mask, _NSIG / 8);
}

int poll(struct pollfd *descriptors, nfds_t count, int milliseconds) {
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return ppoll(descriptors, count, milliseconds < 0 ? NULL : &limit, NULL);
}

static void await(atomic_int *flag) {
    while (!*flag) usleep(1000);
}

/* The holder has place 0, and the last rank the last. Next in line is a rank that no collective has
 * made a link to. The number of waiters is no multiple of 7. */
static int rank_at(int place, int ranks) { return place == 0 ? HOLDER : 2 + (7 * place - 1) % (ranks - 2); }

static int is_exclusive(int place) { return place % 4 < 2; }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int ranks = size_of(MPI_COMM_WORLD), file = open("board", O_CREAT | O_RDWR, 0600), *base;
    rank = rank_in(MPI_COMM_WORLD);
    CHECK(ranks <= MOST_RANKS && ftruncate(file, sizeof *board) == 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    MPI_Win win;
    if (!strcmp(argv[1], "allocate")) MPI_Win_allocate(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    if (!strcmp(argv[1], "shared")) MPI_Win_allocate_shared(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    if (rank == HOLDER) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);

    if (rank == TARGET) {
        /* It must be woken too, if the last rank has asked it for the lock by message. */
        sleeps_for_ever = 1;
        MPI_Recv(NULL, 0, MPI_INT, ranks - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == HOLDER) {
        await(&board->asleep[ranks - 1]);
        board->done[rank] = 1;
        MPI_Win_unlock(TARGET, win);
    } else {
        int place = 1;
        while (rank_at(place, ranks) != rank) place++;
        if (place > 1) await(&board->asleep[rank_at(place - 1, ranks)]);
        sleeps_for_ever = 1;
        MPI_Win_lock(is_exclusive(place) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, TARGET, 0, win);
        for (int other = 0; other < ranks - 1; other++)
            if (is_exclusive(place) || is_exclusive(other))
                CHECK_EQ(board->done[rank_at(other, ranks)], other < place);
        board->done[rank] = 1;
        MPI_Win_unlock(TARGET, win);
        if (rank == ranks - 1) MPI_Send(NULL, 0, MPI_INT, TARGET, 0, MPI_COMM_WORLD);
    }
    sleeps_for_ever = 0;
    for (int other = HOLDER; other < ranks; other++) await(&board->done[other]);
    MPI_Win_free(&win);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
