/* Helpers for the programs in which jobs meet. */
#include "check.h"

#include <signal.h>

static inline MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static inline void return_errors(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

/* Checks a call's class, and that its message holds `words`. */
#define CHECK_SAYS(call, expected, words)                                    \
    do {                                                                     \
        char message[MPI_MAX_ERROR_STRING];                                  \
        int code = (call), length;                                           \
        CHECK_CLASS(code, expected);                                         \
        MPI_Error_string(code, message, &length);                            \
        if (!strstr(message, words)) fprintf(stderr, "it says %s\n", message); \
        CHECK(strstr(message, words));                                       \
    } while (0)

/* Waits until another job has published the name. Errors must return. */
static inline void await_name(const char *service, char *port) {
    while (MPI_Lookup_name(service, MPI_INFO_NULL, port) != MPI_SUCCESS) usleep(10000);
}

static inline MPI_Comm connect_by_name(const char *service, MPI_Comm comm) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    if (rank_in(comm) == 0) await_name(service, port);
    CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, comm, &inter), MPI_SUCCESS);
    return inter;
}

static inline void open_by_name(const char *service, char *port) {
    CHECK_CLASS(MPI_Open_port(MPI_INFO_NULL, port), MPI_SUCCESS);
    CHECK_CLASS(MPI_Publish_name(service, MPI_INFO_NULL, port), MPI_SUCCESS);
}

static inline MPI_Comm accept_at(const char *port, MPI_Comm comm) {
    MPI_Comm inter;
    CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, comm, &inter), MPI_SUCCESS);
    return inter;
}

/* Every rank swaps a long message with every rank that it can name. */
static inline void talk_to_all(MPI_Comm comm) {
    enum { COUNT = 50000 };
    int is_inter, rank = rank_in(comm);
    MPI_Comm_test_inter(comm, &is_inter);
    int peers = is_inter ? remote_size_of(comm) : size_of(comm);
    int *out = malloc(sizeof(int) * COUNT * peers), *in = malloc(sizeof(int) * COUNT * peers);
    for (int at = 0; at < COUNT * peers; at++) out[at] = at * 31 + rank;
    CHECK_CLASS(MPI_Alltoall(out, COUNT, MPI_INT, in, COUNT, MPI_INT, comm), MPI_SUCCESS);
    for (int at = 0; at < COUNT * peers; at++)
        CHECK_EQ(in[at], (rank * COUNT + at % COUNT) * 31 + at / COUNT);
    free(out);
    free(in);
}
