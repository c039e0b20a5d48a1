/* A server of two ranks shares a window with one client after another, and the last rank of each
 * dies: with a lock, waiting for one, or at an ever later allocation on its way through all the
 * calls. No call may hang, and nothing may be left. The last client lives, and removes "port".
 *
 * Usage: lost_client server STRIDE | lost_client client */
#include <dirent.h>
#include <signal.h>
#include <sys/mman.h>

#include "check.h"

/* A window is larger than what the receive buffers of verbs may grow by, so a pinned one shows. */
enum { BYTES = 16 << 20, SERVERS = 2 };
enum death { EXCLUSIVE, SHARED, WAITING, ACCUMULATING, COUNTED, NEVER };

struct plan {
    int death, allocates, allocations;
};

static __thread long allocations_left;
static int rank, last;

static void die(int signal) { (void)signal, raise(SIGKILL); }

void *__libc_malloc(size_t);
void *malloc(size_t size) {
    if (allocations_left > 0 && --allocations_left == 0) die(0);
    return __libc_malloc(size);
}

/* Like a real program, it stops at the first error and leaves its epoch open. */
static int use_every_call(MPI_Win win) {
    static double data[1000];
    int next = (rank + 1) % (last + 1);
    MPI_Group all;
    MPI_Win_get_group(win, &all);
#define PUT MPI_Put(data, 1000, MPI_DOUBLE, next, 8, 1000, MPI_DOUBLE, win)
    int failed = MPI_Win_fence(0, win) || PUT || MPI_Win_fence(0, win) ||
                 MPI_Win_post(all, 0, win) || MPI_Win_start(all, 0, win) || PUT ||
                 MPI_Win_complete(win) || MPI_Win_wait(win) ||
                 MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win) ||
                 MPI_Accumulate(data, 1000, MPI_DOUBLE, 0, 8, 1000, MPI_DOUBLE, MPI_SUM, win) ||
                 MPI_Win_flush(0, win) || MPI_Win_unlock(0, win) || MPI_Win_lock_all(0, win) ||
                 MPI_Get(data, 1000, MPI_DOUBLE, next, 8, 1000, MPI_DOUBLE, win) ||
                 MPI_Win_flush_all(win) || MPI_Win_unlock_all(win);
    MPI_Group_free(&all);
    return failed;
}

static void die_with_lock(enum death death, MPI_Comm both, MPI_Win win) {
    if (rank == last && death != WAITING)
        MPI_Win_lock(death == EXCLUSIVE ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, win);
    MPI_Barrier(both);
    while (rank != last) pause();
    signal(SIGALRM, die), signal(SIGSEGV, die), ualarm(30000, 0);
    if (death == WAITING) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    if (death == ACCUMULATING) {
        void *unreadable = mmap(NULL, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        MPI_Accumulate(unreadable, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, MPI_SUM, win);
    }
    for (;;) pause();
}

/* Both ranks add to rank 0's first value, under the lock that the client has held or wanted. */
static void outlive_lock(enum death death, MPI_Comm both, MPI_Win win, double *base) {
    double one = 1;
    if (death == WAITING && rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Barrier(both);
    if (death >= WAITING) CHECK(MPI_Recv(NULL, 0, MPI_INT, last, 0, both, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    if (death == WAITING && rank == 0) CHECK_EQ(MPI_Win_unlock(0, win), MPI_SUCCESS);
    for (int round = 0; round < 10; round++) {
        CHECK_EQ(MPI_Win_lock(death == ACCUMULATING ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, win), MPI_SUCCESS);
        CHECK_EQ(MPI_Accumulate(&one, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, MPI_SUM, win), MPI_SUCCESS);
        CHECK_EQ(MPI_Win_unlock(0, win), MPI_SUCCESS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
    if (rank == 0) CHECK_EQ(*base, 10 * SERVERS);
}

/* Returns whether the client has come through. */
static int meet(const char *port, int is_client, struct plan *plan) {
    static double own[BYTES / 8];
    double *base = own;
    MPI_Comm other, both;
    MPI_Win win;
    CHECK_EQ((is_client ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other), 0);
    CHECK_EQ(MPI_Intercomm_merge(other, is_client, &both), 0);
    MPI_Comm_set_errhandler(both, MPI_ERRORS_RETURN);
    rank = rank_in(both), last = size_of(both) - 1, own[0] = 0;
    /* The client hears from both, so neither is in an earlier call when it dies. */
    for (int client = SERVERS; !is_client && client <= last; client++) MPI_Send(plan, 3, MPI_INT, client, 1, both);
    for (int server = 0; is_client && server < SERVERS; server++)
        MPI_Recv(plan, 3, MPI_INT, server, 1, both, MPI_STATUS_IGNORE);
    if (rank == last && plan->death == COUNTED) allocations_left = plan->allocations;

    int failed = plan->allocates ? MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, both, &base, &win)
                                 : MPI_Win_create(own, BYTES, 1, MPI_INFO_NULL, both, &win);
    if (!is_client) CHECK_EQ(sum_over(MPI_COMM_WORLD, failed != 0) % SERVERS, 0);
    if (!failed) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        if (plan->death >= COUNTED) failed = use_every_call(win);
        else if (is_client) die_with_lock(plan->death, both, win);
        else outlive_lock(plan->death, both, win, base);
        failed |= MPI_Win_free(&win);
        CHECK(win == MPI_WIN_NULL);
    }
    allocations_left = 0;
    failed |= MPI_Barrier(both);
    MPI_Comm_free(&both), MPI_Comm_disconnect(&other);
    return is_client ? !failed : sum_over(MPI_COMM_WORLD, !failed) == SERVERS;
}

struct holdings {
    long descriptors, segments, pinned_kib;
};

static struct holdings holdings(void) {
    struct holdings held = {0};
    char line[1000];
    DIR *folder = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r"), *status = fopen("/proc/self/status", "r");
    while (readdir(folder)) held.descriptors++;
    while (fgets(line, sizeof line, maps)) held.segments += strstr(line, "memfd:ferrule") != NULL;
    while (fgets(line, sizeof line, status)) sscanf(line, "VmPin: %ld", &held.pinned_kib);
    closedir(folder), fclose(maps), fclose(status);
    return held;
}

static void serve(int stride) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank_in(MPI_COMM_WORLD) == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        FILE *file = fopen("port.new", "w");
        CHECK(fputs(port, file) >= 0 && fclose(file) == 0 && rename("port.new", "port") == 0);
    }
    /* What stays for good is made first: the world's segment for collectives, and the listeners. */
    for (int round = 0; round < 50; round++) sum_over(MPI_COMM_WORLD, 1);
    CHECK(meet(port, 0, &(struct plan){COUNTED, 1, 0}));
    struct holdings before = holdings(), after;
    int deaths = 0, found;
    for (int allocates = 0; allocates < 2; allocates++) {
        for (int death = 0; death < COUNTED; death++, deaths++) CHECK(!meet(port, 0, &(struct plan){death, allocates, 0}));
        for (int count = 1; !meet(port, 0, &(struct plan){COUNTED, allocates, count}); count += stride) deaths++;
    }
    CHECK(meet(port, 0, &(struct plan){NEVER, 1, 0}));
    /* Links close in later calls. */
    for (int looks = 0;; looks++, usleep(10000)) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        after = holdings();
        if (after.descriptors <= before.descriptors && after.segments <= before.segments) break;
        CHECK(looks < 3000);
    }
    CHECK(after.pinned_kib < before.pinned_kib + BYTES / 1024);
    if (rank == 0) printf("ok deaths=%d\n", deaths);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    char port[MPI_MAX_PORT_NAME];
    struct plan plan = {NEVER, 0, 0};
    if (!strcmp(argv[1], "server")) serve(atoi(argv[2]));
    else CHECK(fgets(port, sizeof port, fopen("port", "r")) && meet(port, 1, &plan));
    MPI_Finalize();
    if (rank == last && plan.death == NEVER) CHECK_EQ(unlink("port"), 0);
    return 0;
}
