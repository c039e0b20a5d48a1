/* usage: fail HOW [careless]
 * Rank 1 fails in that way while the others wait for it. With "never", all go on for ever.
 * Careless ranks get errors returned, and answer one with an exit of their own. */
#include <signal.h>

#include "check.h"

int main(int argc, char **argv) {
    const char *how = argv[1];
    if (strcmp(how, "early") == 0 && atoi(getenv("PMI_RANK")) == 1) return 0;
    MPI_Init(&argc, &argv);
    if (argc > 2) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rank = rank_in(MPI_COMM_WORLD), one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (strcmp(how, "late") == 0) {
        MPI_Finalize();
        if (rank == 1) return 5;
        usleep(100000);
        return puts("undisturbed") < 0;
    }
    if (rank == 1) {
        printf("last words of process %d\n", (int)getpid());
        fflush(stdout);
        if (strcmp(how, "crash") == 0) raise(SIGSEGV);
        if (strcmp(how, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 7);
        if (strcmp(how, "exit") == 0) exit(3);
        if (strcmp(how, "return") == 0) return 0;
        if (strcmp(how, "error") == 0) MPI_Send(&one, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    }
    while (MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS) {}
    return 9;
}
