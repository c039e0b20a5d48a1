/* Prints the sizes of its world and universe. Rank 0 runs its argument as a command, both while it
 * uses MPI and afterwards. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, *universe, has_universe;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &has_universe);
    if (rank == 0) printf("world %d, universe %d\n", size, has_universe ? *universe : -1);
    int runs = rank == 0 && argc > 1, failed = runs && system(argv[1]);
    MPI_Finalize();
    return failed || (runs && system(argv[1]));
}
