/* A window over a parent and the children that it spawns, in which all add up their ranks. */
#include "check.h"

enum { CHILDREN = 2 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm inter, all;
    MPI_Win win;
    int *sum;
    MPI_Comm_get_parent(&inter);
    int is_child = inter != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, is_child, &all);
    int rank = rank_in(all), ranks = size_of(all);
    MPI_Win_allocate(sizeof *sum, sizeof *sum, MPI_INFO_NULL, all, &sum, &win);
    *sum = 0;
    MPI_Win_fence(0, win);
    for (int target = 0; target < ranks; target++)
        MPI_Accumulate(&rank, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*sum, ranks * (ranks - 1) / 2);
    MPI_Win_free(&win);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
