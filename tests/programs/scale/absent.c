/* usage: absent CASE [ARGUMENT]     Rank 0 talks to all others, and then one of them leaves MPI.
 *   sender COMMAND   rank 1 sends while COMMAND "on" cuts its network, and computes until rank 0 has it all
 *   receiver SECONDS rank 1 computes, and is then stopped, for so long each while rank 0 sends to it
 *   death SOURCE     rank 1 dies while rank 0 waits for it, by name or for "any"
 *   session          rank 1 ends its session and exits while rank 0 waits for any rank */
#include "check.h"
#include <signal.h>

enum { MESSAGES = 100, SHORT = 5 };

static void shell(const char *command, const char *argument) {
    char line[1000];
    snprintf(line, sizeof line, "%s %s", command, argument);
    CHECK_EQ(system(line), 0);
}

static void send_numbers(int count, int to, MPI_Comm comm) {
    for (int number = 0; number < count; number++) MPI_Send(&number, 1, MPI_INT, to, 0, comm);
}

static void expect_numbers(int count, int from, MPI_Comm comm) {
    for (int number = 0, got; number < count; number++) {
        MPI_Recv(&got, 1, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(got, number);
    }
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Session session = MPI_SESSION_NULL;
    if (strcmp(name, "session") == 0) {
        MPI_Group group;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "absent", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Group_free(&group);
    } else {
        MPI_Init(&argc, &argv);
    }
    int rank = rank_in(comm), size = size_of(comm), last = size - 1;
    /* The link to rank 1 is the oldest, so it is the first to be parked. */
    for (int peer = 1; peer < size; peer++) {
        if (rank == 0) send_numbers(1, peer, comm), expect_numbers(1, peer, comm);
        if (rank == peer) expect_numbers(1, 0, comm), send_numbers(1, 0, comm);
    }
    if (strcmp(name, "sender") == 0) {
        if (rank == 0) expect_numbers(SHORT, 1, comm), shell("touch", "arrived");
        if (rank == 1) {
            shell(argv[2], "on"), send_numbers(SHORT, 0, comm), shell(argv[2], "off");
            shell("until [ -e arrived ]; do sleep 0.2; done; rm", "arrived");
        }
    } else if (strcmp(name, "receiver") == 0) {
        char wake[100];
        snprintf(wake, sizeof wake, "(sleep %s; kill -CONT %d)", argv[2], getpid());
        if (rank == 0) send_numbers(MESSAGES, 1, comm), expect_numbers(1, 1, comm), sleep(1);
        if (rank == 1) sleep(atoi(argv[2])), expect_numbers(MESSAGES, 0, comm), send_numbers(1, 0, comm);
        if (rank == 0) send_numbers(MESSAGES, 1, comm);
        if (rank == 1) shell(wake, "&"), raise(SIGSTOP), expect_numbers(MESSAGES, 0, comm);
    } else if (strcmp(name, "death") == 0) {
        if (rank == 0) expect_numbers(1, strcmp(argv[2], "any") == 0 ? MPI_ANY_SOURCE : 1, comm);
        if (rank == 1) sleep(2), raise(SIGKILL);
        if (rank > 1) pause();
    } else {
        if (rank == 0) expect_numbers(1, MPI_ANY_SOURCE, comm);
        if (rank == last) sleep(4), send_numbers(1, 0, comm);
        if (rank == 1) sleep(2);
    }
    if (rank == 0) printf("%s: done\n", name);
    if (session == MPI_SESSION_NULL) return MPI_Finalize();
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}
