/* What each call does after a failure or a revoke. The argument names a case. It needs 4 ranks. */
#include <signal.h>

#include "check.h"

#define OK(call) CHECK_CLASS(call, MPI_SUCCESS)
#define LONG (1 << 20)

static MPI_Comm comm;
static int rank;
static char *bytes;

static void kill_rank(int victim) {
    if (rank == victim) raise(SIGKILL);
}

static int group_size(MPI_Group group) {
    int size;
    MPI_Group_size(group, &size);
    return size;
}

/* Returns the rank in the world of the last one. */
static int await_failures(MPI_Comm of, int count) {
    MPI_Group failed, world;
    do OK(MPIX_Comm_get_failed(of, &failed));
    while (group_size(failed) < count);
    CHECK_EQ(group_size(failed), count);
    int last = count - 1, found;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(failed, 1, &last, world, &found);
    return found;
}

static void shrink_to(int size) {
    MPI_Comm broken = comm;
    OK(MPIX_Comm_shrink(broken, &comm));
    OK(MPI_Comm_free(&broken));
    CHECK_EQ(size_of(comm), size);
    CHECK_EQ(sum_over(comm, 1), size);
}

static void named_peers(void) {
    int flag, number = rank;
    MPI_Request request;
    if (rank == 0) OK(MPI_Send(&number, 1, MPI_INT, 1, 5, comm));
    if (rank == 1) OK(MPI_Probe(0, 5, comm, MPI_STATUS_IGNORE));
    if (rank == 3) OK(MPI_Issend(bytes, LONG, MPI_BYTE, 0, 0, comm, &request));
    flag = 1;
    MPIX_Comm_agree(comm, &flag);
    kill_rank(0);
    CHECK_CLASS(MPI_Recv(&number, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Send(&number, 1, MPI_INT, 0, 0, comm), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    if (rank == 1) OK(MPI_Recv(&number, 1, MPI_INT, 0, 5, comm, MPI_STATUS_IGNORE));
    if (rank == 3) CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED);
    memset(bytes, rank, LONG);
    OK(MPI_Sendrecv_replace(bytes, LONG, MPI_BYTE, rank % 3 + 1, 1, (rank + 1) % 3 + 1, 1, comm, MPI_STATUS_IGNORE));
    CHECK_EQ(bytes[LONG - 1], (rank + 1) % 3 + 1);
    CHECK_EQ(await_failures(comm, 1), 0);
    shrink_to(3);
}

static void any_source(void) {
    int first = -1, second = -1, flag, index, count;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Group acknowledged;
    kill_rank(2);
    if (rank == 0) {
        OK(MPI_Irecv(&first, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, requests));
        OK(MPI_Recv_init(&second, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, requests + 1));
        OK(MPI_Start(requests + 1));
        for (int i = 0; i < 2; i++) {
            CHECK_CLASS(MPI_Wait(requests + i, statuses), MPIX_ERR_PROC_FAILED_PENDING);
            CHECK_CLASS(MPI_Test(requests + i, &flag, statuses), MPIX_ERR_PROC_FAILED_PENDING);
            CHECK(!flag && requests[i] != MPI_REQUEST_NULL);
        }
        CHECK_CLASS(MPI_Waitany(2, requests, &index, statuses), MPIX_ERR_PROC_FAILED_PENDING);
        CHECK_CLASS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
        CHECK_CLASS(statuses[1].MPI_ERROR, MPIX_ERR_PROC_FAILED_PENDING);
        CHECK_CLASS(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, statuses), MPIX_ERR_PROC_FAILED);
        CHECK_CLASS(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &flag, statuses), MPIX_ERR_PROC_FAILED);
        OK(MPIX_Comm_failure_get_acked(comm, &acknowledged));
        CHECK_EQ(group_size(acknowledged), 0);
        OK(MPIX_Comm_ack_failed(comm, 7, &count));
        CHECK_EQ(count, 1);
        OK(MPI_Send(NULL, 0, MPI_INT, 3, 0, comm));
        OK(MPI_Waitall(2, requests, statuses));
        CHECK(first == 10 && second == 11);
    } else if (rank == 3) {
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, statuses));
        for (int number = 10; number < 12; number++) OK(MPI_Send(&number, 1, MPI_INT, 0, 0, comm));
    }
    flag = ~(1 << rank);
    CHECK_CLASS(MPIX_Comm_agree(comm, &flag), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(flag, ~0xb);
    OK(MPIX_Comm_failure_ack(comm));
    OK(MPIX_Comm_iagree(comm, &flag, requests));
    OK(MPI_Wait(requests, statuses));
}

static void revoke_all(void) {
    MPI_Request requests[5];
    int flag = 1, next = (rank + 1) % 4, sum;
    MPI_Comm copy;
    for (int round = 0; round < 40; round++) OK(MPI_Barrier(comm));
    OK(MPI_Irecv(bytes, 1, MPI_BYTE, next, 0, comm, requests));
    OK(MPI_Issend(bytes + 1, LONG - 2, MPI_BYTE, next, 1, comm, requests + 1));
    OK(MPI_Issend(bytes + 1, 1, MPI_BYTE, rank, 2, comm, requests + 2));
    OK(MPI_Precv_init(bytes + LONG - 1, 1, 1, MPI_BYTE, next, 3, comm, MPI_INFO_NULL, requests + 3));
    OK(MPI_Start(requests + 3));
    requests[4] = MPI_REQUEST_NULL;
    if (rank != 1) OK(MPI_Iallreduce(&flag, &sum, 1, MPI_INT, MPI_SUM, comm, requests + 4));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 1) OK(MPIX_Comm_revoke(comm));
    CHECK_CLASS(MPI_Barrier(comm), MPIX_ERR_REVOKED);
    for (int i = 0; i < 4 + (rank != 1); i++) CHECK_CLASS(MPI_Wait(requests + i, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(flag);
    CHECK_CLASS(MPI_Send(bytes, 1, MPI_BYTE, next, 0, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Send(bytes, 1, MPI_BYTE, MPI_PROC_NULL, 0, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Probe(MPI_ANY_SOURCE, 1, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Comm_dup(comm, &copy), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_ishrink(comm, &copy, requests));
    OK(MPI_Wait(requests, MPI_STATUS_IGNORE));
    CHECK_EQ(sum_over(copy, rank), 6);
    CHECK_CLASS(MPI_Send(bytes, 1, MPI_BYTE, 4, 0, copy), MPI_ERR_RANK);
}

/* Rank 0 never joins the call that the others wait in, and ranks 1 and 2 compute meanwhile. */
static void revoke_while_creating(void) {
    MPI_Group all;
    MPI_Comm made;
    MPI_Comm_group(comm, &all);
    if (rank == 0) usleep(50000), OK(MPIX_Comm_revoke(comm));
    while (rank % 3 > 0 && access("heard", F_OK)) usleep(1000);
    CHECK_CLASS(MPI_Comm_create_group(comm, all, 0, &made), MPIX_ERR_REVOKED);
    if (rank == 3) fclose(fopen("heard", "w"));
}

/* The slot of a context comes round again after 256 uses. */
static void late_revoke(void) {
    for (int uses = 254; uses < 259; uses++) {
        MPI_Comm old, new;
        int flag;
        OK(MPI_Comm_dup(comm, &old));
        if (rank > 0) OK(MPI_Comm_free(&old));
        for (int use = 0; use <= uses; use++) {
            OK(MPI_Comm_dup(MPI_COMM_SELF, &new));
            if (use < uses) OK(MPI_Comm_free(&new));
        }
        OK(MPI_Barrier(comm));
        if (rank == 0) CHECK(!MPIX_Comm_revoke(old) && !MPI_Comm_free(&old));
        for (int round = 0; round < 3; round++) OK(MPIX_Comm_agree(comm, &flag));
        CHECK(!MPIX_Comm_is_revoked(new, &flag) && !flag);
        OK(MPI_Comm_free(&new));
    }
}

static void two_groups(void) {
    MPI_Comm side, inter, shrunk, none;
    OK(MPI_Comm_split(comm, rank == 1, -rank, &side));
    OK(MPI_Intercomm_create(side, 0, comm, rank == 1 ? 3 : 1, 0, &inter));
    int flag = ~(1 << rank);
    OK(MPIX_Comm_agree(inter, &flag));
    CHECK_EQ(flag, rank == 1 ? ~0xd : ~0x2);
    kill_rank(3);
    CHECK_EQ(await_failures(inter, 1), 3);
    if (rank == 0) OK(MPIX_Comm_revoke(inter));
    if (rank == 2) CHECK_CLASS(MPI_Recv(bytes, 1, MPI_BYTE, 0, 0, inter, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_shrink(inter, &shrunk));
    CHECK_EQ(rank_in(shrunk), rank == 0);
    CHECK_EQ(sum_over(shrunk, rank + 1), rank == 1 ? 4 : 2);
    kill_rank(1);
    CHECK_EQ(await_failures(shrunk, 1), 1);
    OK(MPIX_Comm_shrink(shrunk, &none));
    CHECK(none == MPI_COMM_NULL);
}

static void lock_holder(void) {
    MPI_Win win;
    long *cell, one = 1, seen;
    OK(MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, comm, &cell, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == 0) CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win) && !MPI_Win_flush(1, win));
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
    kill_rank(0);
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    OK(MPI_Fetch_and_op(&one, &seen, MPI_LONG, 1, 0, MPI_SUM, win));
    OK(MPI_Win_unlock(1, win));
    CHECK_CLASS(MPI_Win_fence(0, win), MPIX_ERR_PROC_FAILED);
    shrink_to(3);
    CHECK_EQ(sum_over(comm, seen), 0 + 1 + 2);
    CHECK_CLASS(MPI_Win_free(&win), MPIX_ERR_PROC_FAILED);
    CHECK(win == MPI_WIN_NULL);
}

static void waiting_root(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter, side;
    if (rank == 0) OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 0, comm));
    if (rank == 3) alarm(1);
    CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, comm, &inter), MPIX_ERR_PROC_FAILED);
    shrink_to(3);
    OK(MPI_Comm_split(comm, rank == 0, 0, &side));
    OK((rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, side, &inter));
    CHECK_EQ(sum_over(inter, 1), rank == 0 ? 2 : 1);
}

/* Rank 1 is outside MPI all the while. */
static void small_abort(void) {
    MPI_Comm odd;
    OK(MPI_Comm_split(comm, rank % 2, 0, &odd));
    if (rank == 3) MPI_Abort(odd, 9);
    while (rank == 1) pause();
    await_failures(comm, 2);
    shrink_to(2);
}

int main(int argc, char **argv) {
    int *attribute, found;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &attribute, &found);
    int is_on = found ? *attribute : -1;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    rank = rank_in(comm);
    bytes = calloc(LONG, 1);
#define CASE(name) if (!strcmp(argv[1], #name)) name()
    CASE(named_peers); CASE(any_source); CASE(revoke_all); CASE(late_revoke); CASE(revoke_while_creating);
    CASE(two_groups); CASE(lock_holder); CASE(waiting_root); CASE(small_abort);
    OK(MPI_Finalize());
    printf("rank %d ok, ULFM %d\n", rank, is_on);
}
