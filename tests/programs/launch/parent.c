/* usage: parent COMMAND...
 * Spawns one process, and leaves a line in its own buffer for `exit` to write. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm child;
    MPI_Init(&argc, &argv);
    MPI_Comm_spawn(argv[1], argv + 2, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE);
    puts("spawned");
    return MPI_Finalize();
}
