/* usage: kernels BATCHES host|cuda [KERNEL SIZE]...
 * Rank 0 prints a line for each batch: "sample", the pair's index, seconds per operation, and the
 * cache line's crossing time before and after. */
#include "kernel.h"
#include <sched.h>
#include <time.h>

/* Short, since a virtual machine's cores may move within a second. */
static const double BATCH_SECONDS = 0.002;

static const double SETTLING_SECONDS = 0.2;

/* A slow operation is still repeated, within limits, or it would be timed on cold caches. */
enum { FEWEST_ITERATIONS = 8 };
static const double LONGEST_BATCH_SECONDS = 0.05;

static int is_long_enough(const Batch *batch) {
    double wanted = batch->iterations < FEWEST_ITERATIONS ? LONGEST_BATCH_SECONDS : BATCH_SECONDS;
    return batch->seconds >= wanted / 2;
}

void fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, what);
    int has_started;
    MPI_Initialized(&has_started);
    if (has_started) MPI_Abort(MPI_COMM_WORLD, 1);
    exit(EXIT_FAILURE);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Launchers differ in whether they bind, so this does it wherever they have not. */
void pin(int local_rank, int local_ranks) {
    cpu_set_t allowed, chosen;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    if (CPU_COUNT(&allowed) < local_ranks) return;
    CPU_ZERO(&chosen);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == local_rank) CPU_SET(cpu, &chosen);
    CHECK(sched_setaffinity(0, sizeof chosen, &chosen) == 0);
}

static void pin_on_node(void) {
    MPI_Comm node;
    int rank, ranks;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank);
    MPI_Comm_size(node, &ranks);
    if (ranks > 1) pin(rank, ranks);
    MPI_Comm_free(&node);
}

/* A virtual machine's host leaves cores that have just woken on one processor for a while. That would
 * count against an MPI that starts quickly. */
static void settle(MPI_Comm comm) {
    for (double until = now() + SETTLING_SECONDS; now() < until;) {}
    MPI_Barrier(comm);
}

static const Kernel *find(const char *name) {
    const Kernel *lists[] = {FLOOR_KERNELS, MESSAGE_KERNELS, COLLECTIVE_KERNELS, ONE_SIDED_KERNELS,
                             FILE_KERNELS, DYNAMIC_KERNELS};
    for (size_t list = 0; list < sizeof lists / sizeof *lists; list++)
        for (const Kernel *kernel = lists[list]; kernel->name; kernel++)
            if (strcmp(kernel->name, name) == 0) return kernel;
    fail("the kernel exists", name, 0);
    return NULL;
}

/* Leaves the slowest rank's time in every rank's batch. */
static void run(const Kernel *kernel, Batch *batch) {
    batch->seed++;
    batch->seconds = 0;
    batch->operations = 1;
    kernel->run(batch);
    MPI_Allreduce(MPI_IN_PLACE, &batch->seconds, 1, MPI_DOUBLE, MPI_MAX, batch->comm);
}

static void measure(const Kernel *kernel, Batch *batch, int batches, int index) {
    /* The first batch makes connections and touches pages, so it says nothing of the rest. */
    batch->iterations = 1;
    run(kernel, batch);
    while (run(kernel, batch), !is_long_enough(batch)) batch->iterations *= 2;
    /* One stall can end that too early, so look again. */
    while (run(kernel, batch), !is_long_enough(batch)) batch->iterations *= 2;
    double before = cross_cache_line(batch->rank);
    while (batches-- > 0) {
        run(kernel, batch);
        double after = cross_cache_line(batch->rank);
        double each = batch->seconds / batch->iterations / batch->operations;
        if (batch->rank == 0) printf("sample %d %g %g %g\n", index, each, before, after);
        before = after;
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    int level = MPI_THREAD_SINGLE, provided;
    for (int at = 3; at < argc; at += 2)
        if (strcmp(argv[at], "threads") == 0) level = MPI_THREAD_MULTIPLE;
    /* Some MPIs look for a GPU only as they start. */
    if (argc > 2 && strcmp(argv[2], "cuda") == 0) use_gpu();
    MPI_Init_thread(&argc, &argv, level, &provided);
    CHECK(provided >= level);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        serve_parent(parent);
    } else if (argc > 3) {
        Batch batch = {.program = argv[0], .comm = MPI_COMM_WORLD};
        MPI_Comm_rank(batch.comm, &batch.rank);
        MPI_Comm_size(batch.comm, &batch.ranks);
        pin_on_node();
        open_cache_line(batch.comm);
        if (batch.ranks == 2) settle(batch.comm);
        for (int at = 3; at + 1 < argc; at += 2) {
            batch.size = strtoull(argv[at + 1], NULL, 10);
            measure(find(argv[at]), &batch, atoi(argv[1]), at / 2 - 1);
        }
    }
    return MPI_Finalize();
}
