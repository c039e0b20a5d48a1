/* No stale byte arrives after a buffer's pages are replaced, in any way and by any thread.
 * The system calls are raw, so that no hook in libc could see them. Rank 0 prints how often it
 * replaced pages that should have been cached. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "pattern.h"

enum { BYTES = 128 << 10, PAGE = 4096, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

static char *buffer;
static int rank, number, file;

static char *map(void *place, size_t bytes, int flags, int descriptor) {
    long address = syscall(SYS_mmap, place, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0L);
    CHECK(address != -1);
    return (char *)address;
}

static void from_mmap(void) { buffer = map(NULL, BYTES, PRIVATE, -1); }

/* So large that malloc maps it, and free unmaps it. */
static void from_malloc(void) { buffer = malloc(64 << 20); }

static void from_brk(void) {
    sbrk(PAGE - (uintptr_t)sbrk(0) % PAGE);
    buffer = sbrk(BYTES);
}

static void from_file(void) {
    file = memfd_create("stale", 0);
    CHECK_EQ(ftruncate(file, BYTES), 0);
    buffer = map(NULL, BYTES, MAP_SHARED, file);
}

/* So large that freeing it gives its pages back. */
static void from_alloc_mem(void) { MPI_Alloc_mem(64 << 20, MPI_INFO_NULL, &buffer); }

static void by_free_mem(void) { MPI_Free_mem(buffer), from_alloc_mem(); }

static void by_free(void) { free(buffer), from_malloc(); }

static void by_munmap(void) {
    CHECK_EQ(syscall(SYS_munmap, buffer, (size_t)BYTES), 0);
    buffer = map(buffer, BYTES, PRIVATE, -1);
}

static void move(char *from, char *to, size_t bytes) {
    CHECK_EQ(syscall(SYS_mremap, from, (size_t)BYTES, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
}

static void by_mremap_onto(void) { move(map(NULL, BYTES, PRIVATE, -1), buffer, BYTES); }

static void by_mremap_away(void) {
    move(buffer, map(NULL, 2 * BYTES, PRIVATE, -1), 2 * BYTES);
    buffer = map(buffer, BYTES, PRIVATE, -1);
}

static void by_madvise(void) {
    CHECK_EQ(syscall(SYS_madvise, buffer + BYTES / 2, (size_t)PAGE, MADV_DONTNEED), 0);
}

static void by_map_fixed(void) { map(buffer + BYTES - PAGE, PAGE, PRIVATE | MAP_FIXED, -1); }

/* The kernel reports neither call. */
static void by_shmat(void) {
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    CHECK_EQ(shmat(id, buffer + BYTES / 2, SHM_REMAP), buffer + BYTES / 2);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0 && shmdt(buffer + BYTES / 2) == 0);
    map(buffer + BYTES / 2, PAGE, PRIVATE | MAP_FIXED, -1);
}

static void by_brk(void) {
    CHECK_EQ(sbrk(0), buffer + BYTES);
    CHECK_EQ(syscall(SYS_brk, buffer), buffer);
    CHECK_EQ(syscall(SYS_brk, buffer + BYTES), buffer + BYTES);
}

static void by_truncation(void) { CHECK(ftruncate(file, 0) == 0 && ftruncate(file, BYTES) == 0); }

/* Our next write must not move us to other pages than the device has, even with a child alive. */
static void by_fork(void) {
    pid_t child = fork();
    if (child == 0) {
        verify(buffer, BYTES, number);
        _exit(munmap(buffer, BYTES));
    }
    memset(buffer, 0, BYTES);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(system("true"), 0);
}

static const struct way {
    void (*make)(void), (*replace)(void);
    int invalidates;
} WAYS[] = {
    {from_malloc, by_free, 1},      {from_mmap, by_munmap, 1},     {from_mmap, by_mremap_onto, 1},
    {from_mmap, by_mremap_away, 1}, {from_mmap, by_madvise, 1},    {from_mmap, by_map_fixed, 1},
    {from_brk, by_brk, 1},          {from_file, by_truncation, 0}, {from_mmap, by_fork, 0},
    {from_mmap, by_shmat, 1},       {from_alloc_mem, by_free_mem, 1},
};

static void *replace(void *way) { return ((const struct way *)way)->replace(), NULL; }

static void transfer(int sender) { pass(rank == sender, buffer, BYTES, ++number, 1 - rank, MPI_COMM_WORLD); }

int main(int argc, char **argv) {
    /* With this much in hand, malloc leaves the break to us. */
    mallopt(M_TOP_PAD, 16 << 20), mallopt(M_TRIM_THRESHOLD, 64 << 20), mallopt(M_MMAP_THRESHOLD, 2 << 20);
    void *volatile slack = malloc(1 << 20);
    free(slack);
    /* A rank that knows it is alone on its node gets the heap from MPI_Alloc_mem. */
    unsetenv("MPI_LOCALNRANKS"), unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &(int){0});
    rank = rank_in(MPI_COMM_WORLD);
    int replaced = 0;
    for (const struct way *way = WAYS; way < WAYS + sizeof WAYS / sizeof *WAYS; way++) {
        way->make();
        transfer(0);
        for (int round = 0; round < 4; round++, replaced += way->invalidates) {
            pthread_t thread;
            if (round < 2)
                way->replace();
            else
                CHECK(!pthread_create(&thread, NULL, replace, (void *)way) && !pthread_join(thread, NULL));
            transfer(round % 2);
        }
    }

    static const uint64_t read_only[BYTES / 8] = {1, 2, 3};
    MPI_Sendrecv(read_only, BYTES, MPI_BYTE, 1 - rank, 0, buffer, BYTES, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(memcmp(buffer, read_only, BYTES), 0);
    if (rank == 0) printf("replaced=%d\n", replaced);
    return MPI_Finalize();
}
