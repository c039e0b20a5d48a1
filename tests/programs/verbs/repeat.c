/* repeat BYTES COUNT: two ranks send one buffer back and forth. Says "under way" after the first. */
#include "pattern.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    size_t bytes = strtoul(argv[1], NULL, 10);
    int count = atoi(argv[2]), rank = rank_in(MPI_COMM_WORLD);
    void *buffer = malloc(bytes);
    for (int number = 0; number < count; number++) {
        pass(number % 2 == rank, buffer, bytes, number + 1, 1 - rank, MPI_COMM_WORLD);
        if (number == 0 && rank == 1) puts("under way"), fflush(stdout);
    }
    return MPI_Finalize();
}
