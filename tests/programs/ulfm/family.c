/* A parent and two children disconnect, and then the side that the argument names fails. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    const char *me = other == MPI_COMM_NULL ? "parent" : "child";
    if (other == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&other);
    if (!strcmp(argv[1], me) && rank_in(MPI_COMM_WORLD) == 0) exit(3);
    while (!strcmp(argv[1], me)) pause();
    sleep(1);
    MPI_Finalize();
    printf("the %s lives\n", me);
}
