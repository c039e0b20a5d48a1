/* usage: soak SEED SECONDS [VICTIM MICROSECONDS]
 * Runs seeded rounds of all kinds of traffic, and checks that memory and descriptors stay flat.
 * The rank VICTIM kills itself after MICROSECONDS. */
#include "soak.h"
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

enum { THREADS = 3, FEWEST_ROUNDS = 60 };

/* Connections and caches may still grow a little after the first third of the run. */
enum { SPARE_HEAP_KIB = 8 << 10, SPARE_RESIDENT_KIB = 64 << 10, SPARE_DESCRIPTORS = 24 };

static char *program;

static void traffic(MPI_Comm comm, uint64_t seed) {
    void (*kinds[])(MPI_Comm, uint64_t) = {point_to_point, point_to_point, collectives, one_sided};
    kinds[seed % 4](comm, mix(seed, 0));
}

static void on_a_subset(uint64_t seed) {
    uint64_t own = mix(seed, rank_in(MPI_COMM_WORLD));
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, own % 2, own / 2 % 100, &part);
    traffic(part, seed);
    MPI_Comm_free(&part);
}

struct work {
    pthread_t thread;
    MPI_Comm comm;
    uint64_t seed;
};

static void *worker(void *argument) {
    struct work *work = argument;
    traffic(work->comm, work->seed);
    MPI_Comm_free(&work->comm);
    return NULL;
}

static void in_threads(uint64_t seed) {
    struct work work[THREADS];
    for (int i = 0; i < THREADS; i++) {
        work[i].seed = mix(seed, i);
        MPI_Comm_dup(MPI_COMM_WORLD, &work[i].comm);
        CHECK_EQ(pthread_create(&work[i].thread, NULL, worker, &work[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(work[i].thread, NULL);
}

/* Parents and children both run this. */
static void meet(MPI_Comm others, int as_child, uint64_t seed) {
    MPI_Comm all;
    MPI_Intercomm_merge(others, as_child, &all);
    MPI_Bcast(&seed, 1, MPI_UINT64_T, 0, all);
    traffic(all, seed);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

static void with_children(uint64_t seed) {
    MPI_Comm children;
    int count = 1 + below(&seed, 2), root = below(&seed, size_of(MPI_COMM_WORLD));
    MPI_Comm_spawn(program, MPI_ARGV_NULL, count, MPI_INFO_NULL, root, MPI_COMM_WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    meet(children, 0, seed);
}

struct usage {
    long heap_kib, resident_kib, descriptors;
};

static struct usage usage(void) {
    struct mallinfo2 heap = mallinfo2();
    struct usage now = {.heap_kib = (heap.uordblks + heap.hblkhd) >> 10};
    FILE *memory = fopen("/proc/self/statm", "r");
    CHECK_EQ(fscanf(memory, "%*d %ld", &now.resident_kib), 1);
    now.resident_kib *= getpagesize() >> 10;
    fclose(memory);
    DIR *descriptors = opendir("/proc/self/fd");
    while (readdir(descriptors)) now.descriptors++;
    closedir(descriptors);
    return now;
}

static void soak(uint64_t seed, double seconds) {
    struct usage early = {0};
    double start = MPI_Wtime(), done = 0;
    long round = 0;
    for (; done < 1; round++) {
        int choice = below(&seed, 40);
        if (choice < 1) with_children(seed);
        else if (choice < 4) in_threads(seed);
        else if (choice < 14) on_a_subset(seed);
        else traffic(MPI_COMM_WORLD, mix(seed, round));

        done = (MPI_Wtime() - start) / seconds;
        if (done * FEWEST_ROUNDS > round) done = (double)round / FEWEST_ROUNDS;
        MPI_Bcast(&done, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (done > 1.0 / 3 && !early.descriptors) early = usage();
    }
    struct usage late = usage();
    printf("%ld rounds; heap %ld -> %ld KiB, resident %ld -> %ld KiB, descriptors %ld -> %ld\n", round,
           early.heap_kib, late.heap_kib, early.resident_kib, late.resident_kib, early.descriptors,
           late.descriptors);
    CHECK(late.heap_kib < early.heap_kib + SPARE_HEAP_KIB);
    CHECK(late.resident_kib < early.resident_kib + SPARE_RESIDENT_KIB);
    CHECK(late.descriptors < early.descriptors + SPARE_DESCRIPTORS);
}

static void *die_after(void *microseconds) {
    usleep(atoi(microseconds));
    raise(SIGKILL);
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    MPI_Comm parents;
    pthread_t killer;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    program = argv[0];
    MPI_Comm_get_parent(&parents);
    if (parents != MPI_COMM_NULL) {
        meet(parents, 1, 0);
    } else {
        CHECK(argc == 3 || argc == 5);
        if (argc == 5 && atoi(argv[3]) == rank_in(MPI_COMM_WORLD)) {
            CHECK_EQ(pthread_create(&killer, NULL, die_after, argv[4]), 0);
        }
        soak(strtoull(argv[1], NULL, 10), atof(argv[2]));
    }
    return MPI_Finalize();
}
