/* A server whose clients are killed before each step of a conversation, and inside it.
 * usage: dying_clients server | steps | client [STEP VICTIM MICROSECONDS]
 * A client without arguments is healthy, and is the last. */
#include "dynamic.h"

#include <dirent.h>
#include <time.h>

enum { LONG = 100000, SEGMENT_CALLS = 20 };
enum { CONNECT, INTER_SUM, MERGE, SUMS, REAL_SUM, BCASTS, LONG_BCAST, LONG_GATHER, ALLTOALL,
       BACKGROUND, DUP, SPLIT, FROM_GROUP, FREE, DISCONNECT, STEPS };

static MPI_Comm inter, merged, copy, half, regrouped;
static int is_server, failures;

/* A call may fail, but one that succeeds must be right. */
static int ok(int code) {
    if (code != MPI_SUCCESS) failures++;
    return code == MPI_SUCCESS;
}

static void sum_ranks(MPI_Comm comm) {
    int rank, sum, size;
    if (comm == MPI_COMM_NULL) return;
    rank = rank_in(comm), size = size_of(comm);
    if (ok(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm))) CHECK_EQ(sum, size * (size - 1) / 2);
}

static void use_merged(int step) {
    static int values[8 * LONG], others[8 * LONG];
    int rank = rank_in(merged), size = size_of(merged);
    double real = 0.5;
    MPI_Request request;
    MPI_Group group;
    switch (step) {
    case SUMS: sum_ranks(merged); break;
    case REAL_SUM: /* This one sets up the shared memory of the collectives. */
        if (ok(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, merged))) CHECK(real == size * 0.5);
        break;
    case BCASTS:
        for (int call = 0; call < SEGMENT_CALLS; call++) {
            int root = call / 4 % size, value = rank == root ? call : -1;
            if (ok(MPI_Bcast(&value, 1, MPI_INT, root, merged))) CHECK_EQ(value, call);
        }
        ok(MPI_Barrier(merged));
        break;
    case LONG_BCAST:
        values[LONG - 1] = rank;
        if (ok(MPI_Bcast(values, LONG, MPI_INT, 0, merged))) CHECK_EQ(values[LONG - 1], 0);
        break;
    case LONG_GATHER:
        values[0] = rank;
        if (ok(MPI_Gather(values, LONG, MPI_INT, others, LONG, MPI_INT, 0, merged)) && rank == 0)
            for (int from = 0; from < size; from++) CHECK_EQ(others[from * LONG], from);
        break;
    case ALLTOALL:
        for (int to = 0; to < size; to++) values[to] = rank;
        if (ok(MPI_Alltoall(values, 1, MPI_INT, others, 1, MPI_INT, merged)))
            for (int from = 0; from < size; from++) CHECK_EQ(others[from], from);
        break;
    case BACKGROUND:
        if (ok(MPI_Ibarrier(merged, &request))) ok(MPI_Wait(&request, MPI_STATUS_IGNORE));
        break;
    case DUP:
        if (!ok(MPI_Comm_dup(merged, &copy))) copy = MPI_COMM_NULL;
        sum_ranks(copy);
        break;
    case SPLIT: /* Each half has members of both jobs. */
        if (!ok(MPI_Comm_split(merged, rank % 2, 0, &half))) half = MPI_COMM_NULL;
        sum_ranks(half);
        break;
    case FROM_GROUP:
        MPI_Comm_group(merged, &group);
        if (!ok(MPI_Comm_create_group(merged, group, 0, &regrouped))) regrouped = MPI_COMM_NULL;
        MPI_Group_free(&group);
        sum_ranks(regrouped);
        break;
    }
}

/* Returns the clients' word on whether they are the last. */
static int converse(const char *port, int is_last, int fatal_step, long microseconds) {
    MPI_Comm *made[] = {&regrouped, &half, &copy, &merged};
    int theirs = 0;
    inter = merged = copy = half = regrouped = MPI_COMM_NULL;
    for (int step = 0; step < STEPS; step++) {
        if (step == fatal_step) {
            timer_t timer;
            struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
            if (microseconds == 0) raise(SIGKILL);
            CHECK(timer_create(CLOCK_MONOTONIC, &death, &timer) == 0);
            timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = microseconds * 1000}, NULL);
        }
        if (step == CONNECT) {
            if (!ok((is_server ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter)))
                return 0;
        } else if (step == INTER_SUM) {
            if (!ok(MPI_Allreduce(&is_last, &theirs, 1, MPI_INT, MPI_SUM, inter))) theirs = 0;
        } else if (step == MERGE) {
            if (!ok(MPI_Intercomm_merge(inter, !is_server, &merged))) merged = MPI_COMM_NULL;
        } else if (step == FREE) {
            for (int at = 0; at < 4; at++)
                if (*made[at] != MPI_COMM_NULL) CHECK_CLASS(MPI_Comm_free(made[at]), MPI_SUCCESS);
        } else if (step == DISCONNECT) {
            ok(MPI_Comm_disconnect(&inter));
            CHECK(inter == MPI_COMM_NULL);
        } else if (merged != MPI_COMM_NULL) {
            use_merged(step);
        }
    }
    return theirs;
}

/* Descriptors and shared segments. */
static int held(void) {
    char line[512];
    int count = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    while (readdir(descriptors)) count++;
    while (fgets(line, sizeof line, maps)) count += strstr(line, "memfd:") != NULL;
    closedir(descriptors);
    fclose(maps);
    return count;
}

static void serve(void) {
    char port[MPI_MAX_PORT_NAME];
    int before, is_last, flag, lost = 0;
    if (rank_in(MPI_COMM_WORLD) == 0) MPI_Open_port(MPI_INFO_NULL, port);
    /* Whatever the server's ranks share among themselves is set up before it is counted. */
    talk_to_all(MPI_COMM_WORLD);
    for (int call = 0; call < SEGMENT_CALLS; call++) sum_over(MPI_COMM_WORLD, 0);
    before = held();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == 0) puts(port), fflush(stdout);
    do {
        failures = 0;
        is_last = sum_over(MPI_COMM_WORLD, converse(port, 0, STEPS, 0));
        lost += failures > 0;
    } while (!is_last);
    CHECK_EQ(failures, 0);
    CHECK(lost >= STEPS - 1);
    for (int look = 0; held() > before && look < 3000; look++) {
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        usleep(10000);
    }
    CHECK(held() <= before);
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "steps") == 0) return printf("%d\n", STEPS) < 0;
    MPI_Init(&argc, &argv);
    return_errors();
    if ((is_server = strcmp(argv[1], "server") == 0)) {
        serve();
    } else if (argc == 2) {
        converse(getenv("PORT"), 1, STEPS, 0);
        CHECK_EQ(failures, 0);
    } else {
        converse(getenv("PORT"), 0, rank_in(MPI_COMM_WORLD) == atoi(argv[3]) ? atoi(argv[2]) : STEPS, atol(argv[4]));
        pause();
    }
    return MPI_Finalize();
}
