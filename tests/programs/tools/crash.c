/* usage: crash HOW [all]
 * Rank 1, or every rank, crashes in that way. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

static const char *how;
static int *volatile nowhere;
static void (*volatile no_function)(void);

static int is(const char *name) {
    return strcmp(how, name) == 0;
}

__attribute__((noinline)) void update_halo(void) {
    *nowhere = 1; /* the fault */
}

__attribute__((noinline)) int descend(int depth) {
    volatile char room[200] = {1};
    return depth < 0 ? 0 : descend(depth + 1) + room[0];
}

/* With a second thread malloc takes its lock, and it holds that when it finds the damage. */
__attribute__((noinline)) void spoil_heap(void) {
    char *volatile block = malloc(60000);
    memset(block, 0, malloc_usable_size(block) + sizeof(size_t));
    free(block);
    CHECK(!"free has missed the damage");
}

__attribute__((noinline)) void spoil_stack(void) {
    void *volatile *frame = __builtin_frame_address(0);
    for (int i = 0; i < 64; i++) frame[i] = (void *)0x4141414141414141;
    update_halo();
}

static void combine(void *in, void *inout, int *count, MPI_Datatype *type) {
    update_halo();
}

static void *crash_in_thread(void *unused) {
    update_halo();
    return NULL;
}

static sigjmp_buf recovery;
static struct sigaction earlier;

static void recover(int number) {
    siglongjmp(recovery, 1);
}

static void pass_on(int number) {
    fputs("passing it on\n", stderr);
    sigaction(number, &earlier, NULL);
    raise(number);
}

static void crash(void) {
    int one = 1, sum = 0, status;
    pthread_t thread;
    MPI_Op op;
    if (is("segv")) update_halo();
    if (is("abort")) abort();
    if (is("recursion")) descend(0);
    if (is("heap")) spoil_heap();
    if (is("stack")) spoil_stack();
    if (is("jump")) no_function();
    if (is("send")) MPI_Send(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (is("callback")) {
        MPI_Op_create(combine, 1, &op);
        MPI_Reduce_local(&one, &sum, 1, MPI_INT, op);
    }
    if (is("threads")) {
        for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, crash_in_thread, NULL);
        pthread_join(thread, NULL);
    }
    if (is("chained")) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = pass_on}, &earlier);
        update_halo();
    }
    if (is("restored")) {
        signal(SIGSEGV, signal(SIGSEGV, SIG_IGN));
        update_halo();
    }
    if (is("no-descriptors")) {
        while (dup(0) >= 0) {}
        update_halo();
    }
    if (is("recovered"))
        for (volatile int round = 0; round < 100; round++)
            if (!sigsetjmp(recovery, 1)) update_halo();
    if (is("child")) {
        if (fork() == 0) update_halo();
        CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    }
}

int main(int argc, char **argv) {
    how = argv[1];
    if (is("recovered")) signal(SIGSEGV, recover);
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    if (argc > 2 || rank_in(MPI_COMM_WORLD) == 1) crash();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
