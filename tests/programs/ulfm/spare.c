/* A spawned rank ends well just before all of its parents abort. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    int is_spare = other != MPI_COMM_NULL;
    if (!is_spare) MPI_Comm_spawn(argv[0], NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&other);
    if (is_spare) return MPI_Finalize();
    usleep(200000);
    MPI_Abort(MPI_COMM_SELF, 9);
}
