/* Preloaded into a job of two ranks, it tells how far apart their cores are. One prints the
 * seconds that a cache line takes to cross, after MPI_Init and before MPI_Finalize. The ranks meet
 * in the file `crossing`, a page of zeros. It needs no header, so that it serves every MPI. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* A virtual machine's host leaves cores that have just woken on one processor for a while. */
static const double SETTLING_SECONDS = 0.2;

enum { PAGE = 4096, ROUND_TRIPS = 256, TRIES = 5 };

int PMPI_Init(int *, char ***), PMPI_Init_thread(int *, char ***, int, int *), PMPI_Finalize(void);

/* A flag for each rank, and the count of those that have come, which numbers them. */
static struct { _Alignas(256) atomic_uint value; } *lines;
static unsigned rank;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void print_crossing(void) {
    static unsigned turn;
    double least = 1;
    for (int try = 0; try < TRIES; try++) {
        double start = now();
        for (int trip = 0; trip < ROUND_TRIPS; trip++) {
            turn++;
            while (rank == 1 && lines[0].value != turn) {}
            atomic_store_explicit(&lines[rank].value, turn, memory_order_release);
            while (rank == 0 && lines[1].value != turn) {}
        }
        double each = (now() - start) / ROUND_TRIPS / 2;
        least = each < least ? each : least;
    }
    if (rank == 0) printf("\n# crossing %g\n", least), fflush(stdout);
}

static int begin(int status) {
    lines = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open("crossing", O_RDWR), 0);
    if (lines == MAP_FAILED) perror("crossing"), exit(EXIT_FAILURE);
    rank = lines[2].value++;
    for (double until = now() + SETTLING_SECONDS; now() < until;) {}
    print_crossing();
    return status;
}

int MPI_Init(int *count, char ***words) { return begin(PMPI_Init(count, words)); }

int MPI_Init_thread(int *count, char ***words, int required, int *provided) {
    return begin(PMPI_Init_thread(count, words, required, provided));
}

int MPI_Finalize(void) {
    fflush(stdout);
    print_crossing();
    return PMPI_Finalize();
}
