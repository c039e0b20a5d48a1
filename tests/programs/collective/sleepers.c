/* In each collective, one rank stays outside MPI until the ranks that need it have gone to sleep.
 * Their sleeps have no time limit, so each must be woken, and that must open no link. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "check.h"

/* Neither is rank 0, which has a link to every rank. */
enum { LATE = 1, SLEEPER = 6 };
enum { BARRIER, BCAST, ALLREDUCE, FULL_RING, CASES };
enum { MORE_THAN_SLOTS = 100 };

/* In a file, so that no message wakes anyone. */
static atomic_int *asleep_in;
static __thread int current = -1;
static int rank;

/* The library sleeps in these calls. The kernel writes to the limit, so it gets a copy. */
int ppoll(struct pollfd *descriptors, nfds_t count, const struct timespec *limit, const sigset_t *mask) {
    struct timespec left = limit ? *limit : (struct timespec){0};
    int for_ever = current >= 0 && (!limit || left.tv_sec || left.tv_nsec);
    if (for_ever && rank == SLEEPER) asleep_in[current] = 1;
    return syscall(SYS_ppoll, descriptors, count, for_ever || !limit ? NULL : &left, mask, _NSIG / 8);
}

int poll(struct pollfd *descriptors, nfds_t count, int milliseconds) {
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return ppoll(descriptors, count, milliseconds < 0 ? NULL : &limit, NULL);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int file = open("board", O_CREAT | O_RDWR, 0600), ranks = size_of(MPI_COMM_WORLD);
    rank = rank_in(MPI_COMM_WORLD);
    CHECK(ranks > SLEEPER && ftruncate(file, CASES * sizeof *asleep_in) == 0);
    asleep_in = mmap(NULL, CASES * sizeof *asleep_in, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    /* The first reduction that rounds makes the segment. */
    double one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    int before = open_descriptors();

    for (current = 0; current < CASES; current++) {
        while (rank == LATE && !asleep_in[current]) usleep(1000);
        if (current == BARRIER) MPI_Barrier(MPI_COMM_WORLD);
        if (current == ALLREDUCE) CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), ranks);
        for (int round = 0; round < (current == FULL_RING ? MORE_THAN_SLOTS : current == BCAST); round++) {
            int root = current == BCAST ? LATE : SLEEPER, value = rank == root ? round : -1;
            MPI_Bcast(&value, 1, MPI_INT, root, MPI_COMM_WORLD);
            CHECK_EQ(value, round);
        }
    }
    current = -1;
    CHECK(open_descriptors() <= before);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
