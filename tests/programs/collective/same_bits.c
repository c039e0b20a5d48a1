/* Sums whose rounding depends on the order of addition. Prints a digest of the results, having
 * checked that every rank and every repetition has the same. */
#include "check.h"

enum { MOST = 40000, REPETITIONS = 20 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    static double in[MOST], first[MOST], out[MOST];
    int me = rank_in(MPI_COMM_WORLD);
    unsigned long digest = 0, extremes[2];
    srand48(me);
    for (int at = 0; at < MOST; at++) in[at] = (drand48() - 0.5) * (1L << lrand48() % 40);

    for (int count = 4; count <= MOST; count *= 10) {
        MPI_Comm fresh;
        MPI_Comm_dup(MPI_COMM_WORLD, &fresh);
        for (int repetition = 0; repetition < REPETITIONS; repetition++) {
            if ((repetition + getpid()) % 7 == 0) usleep(100);
            MPI_Allreduce(in, repetition ? out : first, count, MPI_DOUBLE, MPI_SUM, fresh);
            CHECK(repetition == 0 || memcmp(first, out, count * sizeof *out) == 0);
        }
        for (size_t at = 0; at < count * sizeof *out; at++) digest = 31 * digest + ((unsigned char *)out)[at];
        MPI_Comm_free(&fresh);
    }
    MPI_Allreduce((unsigned long[]){digest, ~digest}, extremes, 2, MPI_UNSIGNED_LONG, MPI_BOR, MPI_COMM_WORLD);
    CHECK(extremes[0] == digest && extremes[1] == ~digest);
    if (me == 0) printf("%lx\n", digest);
    MPI_Finalize();
}
