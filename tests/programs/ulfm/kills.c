/* The example, with processes that kill themselves at random times and say so.
 * KILL_WITHIN is in milliseconds. SPARED names a rank of the first job that stays. */
#include <pthread.h>
#include <signal.h>
#include <sys/random.h>
#include <unistd.h>

#include "../../../examples/respawn.c"

static volatile int is_replacement, is_recovering = 1;

static unsigned random_below(unsigned limit) {
    unsigned number;
    return getrandom(&number, sizeof number, 0) > 0 ? number % limit : 0;
}

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static void *die(void *unused) {
    /* Every other death comes early, when it is likely to hit a recovery. */
    usleep(random_below(1000 * setting("KILL_WITHIN") / (random_below(2) ? 1 : 8)));
    dprintf(STDOUT_FILENO, "killed%s%s\n", is_replacement ? " replacement" : "", is_recovering ? " recovering" : "");
    raise(SIGKILL);
    return unused;
}

static void doom(void) {
    pthread_t thread;
    if (setting("KILL_WITHIN")) pthread_create(&thread, NULL, die, NULL);
}

int MPI_Init(int *argc, char ***argv) {
    is_replacement = *argc > 2;
    if (is_replacement && random_below(4) > 0) doom();
    int rank, error = PMPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!is_replacement && rank != setting("SPARED")) doom();
    return error;
}

int MPIX_Comm_revoke(MPI_Comm comm) {
    is_recovering = 1;
    return PMPIX_Comm_revoke(comm);
}

/* It paces the job, so that it lasts as long on any machine. */
int MPI_Allgather(const void *in, int count, MPI_Datatype type, void *out, int room, MPI_Datatype out_type, MPI_Comm comm) {
    is_recovering = 0;
    usleep(1000 * setting("PAUSE"));
    return PMPI_Allgather(in, count, type, out, room, out_type, comm);
}
