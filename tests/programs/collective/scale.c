/* What a rank holds after start-up, after short collectives and, given an argument, after it has
 * sent to every other rank. docs/scale.md reports this. */
#include <dirent.h>

#include "check.h"

enum { CALLS = 50 };

static double sockets(void) {
    double count = 0;
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0) count += target[0] == 's';
    }
    closedir(folder);
    return count;
}

/* Shared pages are divided among the processes that map them, and the program's code is left out. */
static double kibibytes(void) {
    double total = 0, part;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    for (char line[256]; fgets(line, sizeof line, file);)
        if (sscanf(line, "Pss_Anon: %lf", &part) == 1 || sscanf(line, "Pss_Shmem: %lf", &part) == 1) total += part;
    fclose(file);
    return total;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int size = size_of(MPI_COMM_WORLD), stages = argc > 1 ? 3 : 2;
    double held[3][2] = {{sockets(), kibibytes()}}, most[3][2], start = 0, one = 1, sum;

    for (int call = -1; call < CALLS; call++) {
        if (call == 0) start = MPI_Wtime();
        MPI_Allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(sum, size);
    }
    double micros = (MPI_Wtime() - start) * 1e6 / CALLS;
    held[1][0] = sockets(), held[1][1] = kibibytes();

    /* Nobody goes on before all have counted. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (stages == 3) {
        int counts[size], displs[size], in[size], out[size];
        for (int rank = 0; rank < size; rank++) counts[rank] = 1, displs[rank] = in[rank] = rank;
        MPI_Alltoallv(in, counts, displs, MPI_INT, out, counts, displs, MPI_INT, MPI_COMM_WORLD);
        held[2][0] = sockets(), held[2][1] = kibibytes();
    }

    MPI_Allreduce(held, most, 6, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, held, 6, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    const char *names[] = {"start", "allreduce", "alltoallv"};
    for (int stage = 0; rank_in(MPI_COMM_WORLD) == 0 && stage < stages; stage++)
        printf("%-9s sockets: %.1f mean, %.0f most; KiB: %.0f mean, %.0f most\n", names[stage],
               held[stage][0] / size, most[stage][0], held[stage][1] / size, most[stage][1]);
    if (rank_in(MPI_COMM_WORLD) == 0) printf("one allreduce: %.1f us\n", micros);
    MPI_Finalize();
}
