/* Further communicators cost each rank few page tables and little address space, however many ranks the node has. */
#include "check.h"

enum { COMMUNICATORS = 8, VALUES = 20000 };

static long kibibytes(const char *format) {
    long value = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, format, &value);
    fclose(status);
    return value;
}

static MPI_Comm used_duplicate(int count) {
    static double values[VALUES];
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < count; i++) values[i] = i + 1;
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, comm);
    for (int i = 0; i < count; i++) CHECK_EQ(values[i], (i + 1.0) * size_of(comm));
    return comm;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    used_duplicate(VALUES);
    long before[2] = {kibibytes("VmPTE: %ld"), kibibytes("VmSize: %ld")};
    for (int made = 0; made < COMMUNICATORS; made++) used_duplicate(1);
    long tables = sum_over(MPI_COMM_WORLD, kibibytes("VmPTE: %ld") - before[0]) / COMMUNICATORS;
    CHECK(tables <= 16 * size_of(MPI_COMM_WORLD));
    CHECK((kibibytes("VmSize: %ld") - before[1]) / COMMUNICATORS < 48 << 10);
    if (rank_in(MPI_COMM_WORLD) == 0) printf("ok: %ld KiB of page tables for each communicator\n", tables);

    MPI_Win window;
    void *base;
    if (argc > 1) MPI_Win_allocate(atol(argv[1]), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    if (argc > 1) MPI_Win_free(&window);
    MPI_Finalize();
}
