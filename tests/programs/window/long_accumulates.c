/* Two ranks each add 4 MiB into rank 0's window 40 times in one epoch. It must not hold them all. */
#include <sys/resource.h>

#include "check.h"

enum { COUNT = 1 << 20, TIMES = 40 };

static int sums[COUNT], ones[COUNT];

int main(int argc, char **argv) {
    MPI_Win win;
    struct rusage before, after;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) ones[i] = 1;
    MPI_Win_create(sums, sizeof sums, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    getrusage(RUSAGE_SELF, &before);
    MPI_Win_fence(0, win);
    for (int time = 0; time < TIMES * (rank > 0); time++)
        MPI_Accumulate(ones, COUNT, MPI_INT, 0, 0, COUNT, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    getrusage(RUSAGE_SELF, &after);
    for (int i = 0; i < COUNT * (rank == 0); i++) CHECK_EQ(sums[i], 2 * TIMES);
    CHECK_EQ((after.ru_maxrss - before.ru_maxrss) / (64 << 10), 0);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
