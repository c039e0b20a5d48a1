/* usage: any_thread objects|session|tool, with two ranks
 * Other threads make the calls that are always available, while the main one communicates below
 * MPI_THREAD_MULTIPLE. */
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { ROUNDS = 20000, THREADS = 2 };

static atomic_int running = THREADS;

static void on_error(MPI_Session *session, int *code, ...) { (void)session, (void)code; }

static void use_objects(const char *text) {
    MPI_Info info, copy;
    MPI_Errhandler handler;
    char value[MPI_MAX_ERROR_STRING];
    int len = sizeof value, flag, number;
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", text);
    MPI_Info_dup(MPI_Info_f2c(MPI_Info_c2f(info)), &copy);
    MPI_Info_get_string(copy, "key", &len, value, &flag);
    CHECK(flag && !strcmp(value, text));
    /* The error goes to the handler of a communicator that the main thread uses. */
    CHECK_CLASS(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
    CHECK_EQ(MPI_Info_free(&info), MPI_SUCCESS);
    CHECK_EQ(MPI_Info_free(&copy), MPI_SUCCESS);
    MPI_Session_create_errhandler(on_error, &handler);
    CHECK_EQ(MPI_Errhandler_free(&handler), MPI_SUCCESS);
    MPI_Error_string(MPI_ERR_INFO_NOKEY, value, &len);
    MPI_Query_thread(&number);
    MPI_Is_thread_main(&flag);
    CHECK(number == MPI_THREAD_FUNNELED && flag == !strcmp(text, "main"));
}

/* Two threads that were given one handle would each free it. */
static void take_handles(void) {
    MPI_Info infos[32];
    for (int i = 0; i < 32; i++) MPI_Info_create(&infos[i]);
    for (int i = 0; i < 32; i++) CHECK_EQ(MPI_Info_free(&infos[i]), MPI_SUCCESS);
}

static void *churn_objects(void *name) {
    for (int round = 0; round < ROUNDS; round++) use_objects(name), take_handles();
    running--;
    return NULL;
}

static void *talk_in_session(void *name) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    usleep(50000);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    for (int round = 0; round < ROUNDS / 100; round++) CHECK_EQ(sum_over(comm, round), 2 * round);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    running--;
    return NULL;
}

static void *read_counters(void *name) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long long before = 0, now;
    int level, index, count;
    usleep(50000);
    /* A tool's level is its own: below MPI_THREAD_MULTIPLE, it has one thread at a time. */
    if (!strcmp(name, "a")) {
        MPI_T_init_thread(MPI_THREAD_SERIALIZED, &level);
        CHECK_EQ(MPI_T_pvar_get_index("shm_sent", MPI_T_PVAR_CLASS_AGGREGATE, &index), MPI_SUCCESS);
        MPI_T_pvar_session_create(&session);
        MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
        MPI_T_pvar_start(session, handle);
        for (int round = 0; round < ROUNDS; round++, before = now) {
            CHECK_EQ(MPI_T_pvar_read(session, handle, &now), MPI_SUCCESS);
            CHECK(now >= before);
        }
        MPI_T_finalize();
    }
    running--;
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    int level, is_objects = !strcmp(argv[1], "objects");
    void *(*run)(void *) = !strcmp(argv[1], "session") ? talk_in_session : read_counters;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int other = 1 - rank_in(MPI_COMM_WORLD);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, is_objects ? churn_objects : run, i ? "b" : "a");
    /* Rank 0 is blocked in a receive when its threads start, and rank 1 then keeps it busy. */
    if (other == 0) usleep(60000);
    for (int round = 0, goes_on = 1; goes_on; round++) {
        int ours[2] = {round, running}, theirs[2];
        MPI_Sendrecv(ours, 2, MPI_INT, other, 0, theirs, 2, MPI_INT, other, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK_EQ(theirs[0], round);
        goes_on = ours[1] || theirs[1];
        if (is_objects) use_objects("main");
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return MPI_Finalize();
}
