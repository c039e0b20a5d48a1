/* usage: hello RANKS
 * Checks that the world has RANKS ranks and that they can reach each other. */
#include "scenario.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK(argc == 2);
    int size = size_of(MPI_COMM_WORLD);
    printf("world of %d\n", size);
    fflush(stdout);
    CHECK(size == atoi(argv[1]));
    CHECK(sum_over(MPI_COMM_WORLD, rank_in(MPI_COMM_WORLD) + 1) == size * (size + 1) / 2);
    return finish();
}
