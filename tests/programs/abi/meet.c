/* Spawns two copies of the program that its argument names, which may be built for another ABI. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    int is_child = other != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(argv[1], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                       MPI_ERRCODES_IGNORE);
    CHECK_EQ(sum_over(other, is_child ? 10 : 1), is_child ? 1 : 20);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    if (!is_child) puts("ok");
}
