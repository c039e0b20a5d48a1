/* What the kernels share. They use standard MPI only, so that any mpicc builds them. */
#pragma once
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One batch: a kernel sets up, runs its operation under TIMED, and checks what arrived. */
typedef struct {
    const char *program;
    MPI_Comm comm;
    int rank, ranks;
    size_t size;
    /* Differs in each batch, so that the last one's data cannot pass for this one's. */
    unsigned seed;
    long iterations;
    /* How many of the things that are reported one iteration does. */
    double operations;
    double seconds;
} Batch;

typedef struct {
    const char *name;
    void (*run)(Batch *);
} Kernel;

/* Each list ends with a null name. */
extern const Kernel FLOOR_KERNELS[], MESSAGE_KERNELS[], COLLECTIVE_KERNELS[], ONE_SIDED_KERNELS[],
    FILE_KERNELS[], DYNAMIC_KERNELS[];

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
void fail(const char *what, const char *file, int line);

double now(void);

/* Runs a statement, first a few times to warm up and then under the clock. */
#define TIMED(batch, statement)                                                                    \
    do {                                                                                           \
        for (long warm = (batch)->iterations / 4 + 1; warm > 0; warm--) { statement; }             \
        double start = now();                                                                      \
        for (long left = (batch)->iterations; left > 0; left--) { statement; }                     \
        (batch)->seconds = now() - start;                                                          \
    } while (0)

/* Puts the buffers on the GPU that the rank's number on its node picks. */
void use_gpu(void);

/* Two buffers that last from batch to batch, as a program's would. */
unsigned char *outgoing(size_t size);
unsigned char *incoming(size_t size);

/* A buffer's bytes where the CPU can use them. The end stores the first `changed` of them. */
void *host_view(void *buffer, size_t size);
void end_view(void *view, void *buffer, size_t changed);

void fill(unsigned char *buffer, size_t size, unsigned seed);
int holds(unsigned char *buffer, size_t size, unsigned seed);

/* Seconds for a cache line to cross between ranks 0 and 1, or 0 if they cannot measure it. */
void open_cache_line(MPI_Comm comm);
double cross_cache_line(int rank);

void ping_pong(Batch *batch);

/* The spawned side of a dynamic kernel. */
void serve_parent(MPI_Comm parent);
void pin(int local_rank, int local_ranks);
