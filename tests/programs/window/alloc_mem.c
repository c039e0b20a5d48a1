/* MPI_Win_create on memory from MPI_Alloc_mem, beside ranks with other memory or none.
 *
 * Usage: alloc_mem mapped|unmapped      Whether neighbours must map such memory. */
#include <stdint.h>
#include <sys/wait.h>

#include "check.h"

enum { WORDS = 3000, SKIPPED = 517, ROUNDS = 50 };
enum kind { ALLOC_MEM, HEAP, EMPTY, KINDS };

static int me, ranks, is_mapped;

static int64_t *allocate(MPI_Aint words) {
    int64_t *memory;
    MPI_Alloc_mem(words * 8, MPI_INFO_NULL, &memory);
    return memory;
}

/* The first two ranks have MPI_Alloc_mem's, and the third each kind in turn. */
static enum kind kind_of(int rank, enum kind third) { return rank == 2 ? third : ALLOC_MEM; }

static void use_window(enum kind third) {
    enum kind kind = kind_of(me, third);
    int64_t *memory = kind == HEAP ? malloc(8 * (SKIPPED + WORDS)) : allocate(SKIPPED + WORDS);
    int64_t *words = memory + SKIPPED, one = 1, value;
    memset(memory, 0, 8 * (SKIPPED + WORDS));
    MPI_Win win;
    MPI_Win_create(words, kind == EMPTY ? 0 : 8 * WORDS, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int target = 0; target < ranks; target++) {
        MPI_Aint size;
        int unit, are_alike = kind != HEAP && kind_of(target, third) == ALLOC_MEM;
        MPI_Win_shared_query(win, target, &size, &unit, &(void *){0});
        if (target != me) CHECK_EQ(size, is_mapped && are_alike ? 8 * WORDS : 0);
        if (kind_of(target, third) == EMPTY) continue;
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
            MPI_Get(&value, 1, MPI_INT64_T, target, WORDS - 1, 1, MPI_INT64_T, win);
            MPI_Win_flush(target, win);
            value++;
            MPI_Put(&value, 1, MPI_INT64_T, target, WORDS - 1, 1, MPI_INT64_T, win);
            MPI_Win_unlock(target, win);
            MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
            MPI_Fetch_and_op(&one, &value, MPI_INT64_T, target, 0, MPI_SUM, win);
            MPI_Win_unlock(target, win);
        }
    }
    MPI_Win_free(&win);
    for (int at = -SKIPPED; at < WORDS; at++)
        CHECK_EQ(words[at], kind != EMPTY && (at == 0 || at == WORDS - 1) ? ROUNDS * ranks : 0);
    if (kind == HEAP) free(memory);
    else MPI_Free_mem(memory);
}

/* Neither sees what the other does to the memory after the fork. */
static void fork_child(void) {
    int64_t *kept = allocate(WORDS), *freed = allocate(5 << 20);
    int go[2], status;
    kept[0] = kept[WORDS - 1] = freed[0] = 7;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
        int is_whole = read(go[0], &status, 1) == 1 && kept[0] == 7 && freed[0] == 7;
        kept[WORDS - 1] = 9;
        _exit(!is_whole);
    }
    kept[0] = 8;
    MPI_Free_mem(freed);
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(kept[WORDS - 1], 7);
    MPI_Free_mem(kept);
}

/* More allocations than can be shared take no descriptors, and do not overlap. */
static void allocate_many(void) {
    static int64_t *all[3000];
    int descriptors = open_descriptors();
    for (int at = 0; at < 3000; at++) (all[at] = allocate(at + 1))[at] = at, all[at][0] = at;
    CHECK(open_descriptors() < descriptors + 8);
    for (int at = 0; at < 3000; at++) {
        CHECK(all[at][0] == at && all[at][at] == at);
        MPI_Free_mem(all[at]);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    me = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD), is_mapped = !strcmp(argv[1], "mapped");
    for (enum kind third = 0; third < KINDS; third++) use_window(third);
    fork_child();
    allocate_many();
    use_window(ALLOC_MEM);
    MPI_Finalize();
    if (me == 0) puts("ok");
}
