/* Of four ranks in MPI_Finalize, rank 2 dies before it has told rank 3 that all are there. Rank 3 then
 * turns to rank 0, which is past MPI_Finalize and exits without an answer. */
#include <signal.h>

#include "check.h"

static void die(int signal) { (void)signal, usleep(250000), raise(SIGKILL); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) usleep(400000);
    if (rank == 2) signal(SIGALRM, die), ualarm(200000, 0);
    MPI_Finalize();
    if (rank == 0) usleep(120000);
    puts("ok");
}
