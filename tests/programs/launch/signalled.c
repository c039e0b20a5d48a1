/* Counts a signal. Once every rank has had it, and a second copy has had time to come, each prints
 * its count. usage: signalled SIGNAL_NUMBER SECONDS */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t count;

static void note(int number) {
    (void)number;
    count++;
}

int main(int argc, char **argv) {
    int rank, least = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(atoi(argv[1]), note);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) fclose(fopen("ready", "w"));
    while (!least) {
        int mine = count;
        usleep(20000);
        MPI_Allreduce(&mine, &least, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    for (double start = MPI_Wtime(); MPI_Wtime() - start < atof(argv[2]);) usleep(20000);
    printf("%d:%d\n", rank, (int)count);
    return MPI_Finalize();
}
