/* greet [CUT MEND]: rank 0 calls each other rank in turn. It runs the two commands before and
 * after its last call. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int size = size_of(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) > 0) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return MPI_Finalize();
    }
    for (int rank = 1; rank < size; rank++) {
        if (argc == 3 && rank == size - 1) CHECK_EQ(system(argv[1]), 0);
        MPI_Ssend(NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD);
    }
    if (argc == 3) CHECK_EQ(system(argv[2]), 0);
    return MPI_Finalize();
}
