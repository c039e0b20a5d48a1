/* Helpers shared by the test programs. */
#ifndef CHECK_H
#define CHECK_H

#include <dirent.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Exits without MPI_Abort, so that a failed check is reported even when the MPI is stuck. */
#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(EXIT_FAILURE);                                                           \
        }                                                                                 \
    } while (0)

#define CHECK_EQ(actual, expected) \
    check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)

/* Checks the class of the error that a call returns. */
#define CHECK_CLASS(call, expected) check_equal(class_of(call), expected, #call, __FILE__, __LINE__)

static inline void check_equal(long long actual, long long expected, const char *what,
                               const char *file, int line) {
    if (actual == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
    exit(EXIT_FAILURE);
}

static inline int class_of(int code) {
    int error_class = -1;
    MPI_Error_class(code, &error_class);
    return error_class;
}

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static inline int remote_size_of(MPI_Comm inter) {
    int size;
    MPI_Comm_remote_size(inter, &size);
    return size;
}

/* On an intercommunicator this is the sum over the other side. */
static inline int sum_over(MPI_Comm comm, int value) {
    int sum = -1;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static inline int open_descriptors(void) {
    int count = -3; /* The listing has ".", ".." and its own descriptor. */
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

#endif
