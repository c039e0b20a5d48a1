/* usage: sessions MODE, with three ranks or more, in an empty folder that all of them see
 * Opens sessions at times and in ranks that differ. Rank 0 prints "MODE: done". */
#include "ranks.h"

enum { LONG = 8 << 20 };

static MPI_Session open_session(void) {
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    return session;
}

/* A communicator of the ranks of a process set from `first` to `last`, where -1 is its end. */
static MPI_Comm comm_of(MPI_Session session, const char *set, int first, int last) {
    MPI_Group all, some;
    MPI_Comm comm;
    int size;
    MPI_Group_from_session_pset(session, set, &all);
    MPI_Group_size(all, &size);
    MPI_Group_range_incl(all, 1, (int[][3]){{first, last < 0 ? size - 1 : last, 1}}, &some);
    MPI_Comm_create_from_group(some, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
    return comm;
}

/* Every member calls every other. */
static void talk(MPI_Comm comm) {
    int size = size_of(comm), own = rank_in(comm), got;
    for (int step = 1; step < size; step++) {
        int source = (own + size - step) % size;
        MPI_Sendrecv(&own, 1, MPI_INT, (own + step) % size, 0, &got, 1, MPI_INT, source, 0, comm,
                     MPI_STATUS_IGNORE);
        CHECK_EQ(got, source);
    }
    CHECK_EQ(sum_over(comm, 1), size);
    MPI_Comm_free(&comm);
}

static void use(const char *set, int first, int last) {
    MPI_Session session = open_session();
    talk(comm_of(session, set, first, last));
    MPI_Session_finalize(&session);
}

static void use_world(void) { use("mpi://WORLD", 0, -1); }

/* The sender overwrites its buffer as soon as its session has ended, and then stays outside MPI. */
static void send_in_flight(int rank) {
    MPI_Session session = open_session();
    MPI_Comm comm = comm_of(session, "mpi://WORLD", 0, -1);
    char *data = calloc(LONG, 1);
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(memset(data, 7, LONG), LONG, MPI_CHAR, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        usleep(200000);
        MPI_Recv(data, LONG, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(data[0] == 7 && memcmp(data, data + 1, LONG - 1) == 0);
        raise_flag("received");
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    memset(data, 9, LONG);
    await_flag("received");
}

int main(int argc, char **argv) {
    int rank = launcher_rank();
    const char *mode = argv[argc - 1];
    if (!strcmp(mode, "local")) { /* The others start only after rank 1 has used MPI alone. */
        if (rank != 1) await_flag("opened");
        MPI_Session session = open_session();
        talk(comm_of(session, "mpi://SELF", 0, 0));
        raise_flag("opened");
        use_world();
        MPI_Session_finalize(&session);
    } else if (!strcmp(mode, "cycles")) {
        for (int round = 0; round < 5; round++) use_world();
    } else if (!strcmp(mode, "around")) {
        use_world();
        MPI_Init(NULL, NULL);
        use_world();
        MPI_Finalize();
        use_world();
    } else if (!strcmp(mode, "across")) { /* Only some have a session during the world model. */
        MPI_Session session = rank == 1 ? open_session() : MPI_SESSION_NULL;
        MPI_Init(NULL, NULL);
        CHECK_EQ(sum_over(MPI_COMM_WORLD, 1), size_of(MPI_COMM_WORLD));
        MPI_Finalize();
        if (rank != 1) session = open_session();
        talk(comm_of(session, "mpi://WORLD", 0, -1));
        MPI_Session_finalize(&session);
    } else if (!strcmp(mode, "after")) {
        MPI_Init(NULL, NULL);
        MPI_Finalize();
        use_world();
        use_world();
    } else if (!strcmp(mode, "some-after")) {
        MPI_Init(NULL, NULL);
        MPI_Finalize();
        if (rank > 0) use("mpi://WORLD", 1, -1);
    } else if (!strcmp(mode, "some")) { /* Rank 0 never calls MPI. */
        if (rank > 0) use("mpi://WORLD", 1, -1);
    } else if (!strcmp(mode, "some-talk")) {
        use(rank > 0 ? "mpi://WORLD" : "mpi://SELF", rank > 0, -1);
    } else if (!strcmp(mode, "some-late")) { /* Rank 0 is done before the others start. */
        if (rank > 0) {
            await_flag("closed");
            sleep(4);
            use("mpi://WORLD", 1, -1);
        } else {
            MPI_Session session = open_session();
            MPI_Group group;
            MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
            MPI_Group_free(&group);
            MPI_Session_finalize(&session);
            raise_flag("closed");
        }
    } else if (!strcmp(mode, "self")) {
        if (rank == 1) use("mpi://SELF", 0, 0);
    } else if (!strcmp(mode, "in-flight")) {
        send_in_flight(rank);
    } else if (!strcmp(mode, "in-flight-beside")) {
        MPI_Session other = open_session();
        send_in_flight(rank);
        MPI_Session_finalize(&other);
    } else if (!strcmp(mode, "behind")) { /* Rank 1 ends while the others are in "ahead". */
        use_world();
        if (rank == 1) {
            await_flag("ahead");
            unlink("ahead");
            usleep(300000);
        }
    } else if (!strcmp(mode, "ahead")) {
        if (rank == 0) raise_flag("ahead");
        MPI_Init(NULL, NULL);
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        talk(comm);
        MPI_Finalize();
    } else if (!strcmp(mode, "absent")) { /* An error: rank 0 is a member, and never comes. */
        if (rank > 0) use_world();
    } else if (!strcmp(mode, "no-init")) { /* An error: rank 0 skips MPI_Init. */
        use_world();
        if (rank > 0) MPI_Init(NULL, NULL);
    } else {
        CHECK(!"a known mode");
    }
    if (rank == 0) printf("%s: done\n", mode);
    return 0;
}
