/* Allocated parts are aligned as each rank asks, far beyond a page, and neighbours still share them. */
#include <stdint.h>

#include "check.h"

static int rank, ranks;

static int allocate(int shared, int contiguous, size_t alignment, int **base, MPI_Win *win) {
    MPI_Info info;
    char number[32];
    snprintf(number, sizeof number, "%zu", alignment);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", number);
    MPI_Info_set(info, "alloc_shared_noncontig", contiguous ? "false" : "true");
    int code = (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(12, 4, info, MPI_COMM_WORLD, base, win);
    MPI_Info_free(&info);
    return code;
}

static void try(int shared, int contiguous, size_t alignment) {
    int *base;
    MPI_Win win;
    CHECK_EQ(allocate(shared, contiguous, alignment, &base, &win), MPI_SUCCESS);
    CHECK_EQ((uintptr_t)(base - (contiguous ? 3 * rank : 0)) % alignment, 0);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, (rank + 1) % ranks, 0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 2, 1, MPI_INT, win);
    MPI_Win_unlock((rank + 1) % ranks, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(base[2], (rank + ranks - 1) % ranks);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (size_t alignment = 8; alignment <= 1 << 28; alignment <<= 5) {
        try(0, 0, alignment << rank);
        try(1, 0, alignment << rank);
        try(1, 1, alignment);
    }
    int *base;
    MPI_Win win;
    CHECK_CLASS(allocate(0, 0, rank == ranks - 1 ? 3000 : 4096, &base, &win), MPI_ERR_ARG);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
