/* Passes a token round all ranks, and prints who and where each one is. */
#include "check.h"

int main(int argc, char **argv) {
    char host[MPI_MAX_PROCESSOR_NAME], library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, found, *app;
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    /* Long enough for a rendezvous. */
    static int out[1 << 18], in[1 << 18];
    out[(1 << 18) - 1] = rank;
    MPI_Sendrecv(out, 1 << 18, MPI_INT, (rank + 1) % size, 0, in, 1 << 18, MPI_INT, MPI_ANY_SOURCE,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(in[(1 << 18) - 1], (rank + size - 1) % size);
    CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), size);
    MPI_Get_library_version(library, &length);
    CHECK(strncmp(library, "Ferrule", 7) == 0);
    MPI_Get_processor_name(host, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
    printf("rank %d of %d, program %d, on %s\n", rank, size, found ? *app : -1, host);
    return MPI_Finalize();
}
