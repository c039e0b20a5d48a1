/* A buffer that was sent or received and then freed is unpinned with no further MPI call. */
#include <sys/mman.h>

#include "pattern.h"

enum { KIB = 4096, BYTES = KIB << 10 };

static long pinned_kib(void) {
    FILE *status = fopen("/proc/self/status", "r");
    long kib = -1;
    for (char line[200]; fgets(line, sizeof line, status);) sscanf(line, "VmPin: %ld", &kib);
    fclose(status);
    return kib;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    void *buffer = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pass(rank == 0, buffer, BYTES, 1, 1 - rank, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    long before = pinned_kib();
    CHECK_EQ(munmap(buffer, BYTES), 0);
    for (int naps = 0; pinned_kib() > before - KIB; naps++) {
        CHECK(naps < 3000);
        usleep(10000);
    }
    return MPI_Finalize();
}
