/* Sessions one after another, with no MPI_Init; or, given an argument, around the world model. */
#include "check.h"

static void talk_in(MPI_Session session, const char *set) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info;
    char size[16];
    int len = sizeof size, found;
    MPI_Session_get_pset_info(session, set, &info);
    MPI_Info_get_string(info, "mpi_size", &len, size, &found);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, "talk", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    CHECK(found && sum_over(comm, 1) == atoi(size));
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
}

static void talk_in_all_sets(MPI_Session session) {
    int count;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    CHECK(count >= 2);
    for (int n = 0; n < count; n++) {
        char name[MPI_MAX_PSET_NAME_LEN];
        int len = 0;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &len, NULL);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &len, name);
        CHECK_EQ(len, strlen(name) + 1);
        talk_in(session, name);
    }
}

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
        if (argc > 1 && round == 0) {
            MPI_Init(NULL, NULL);
            talk_in_all_sets(session);
            MPI_Finalize();
        }
        talk_in_all_sets(session);
        CHECK_CLASS(MPI_Group_from_session_pset(session, "mpi://MOON", &group), MPI_ERR_ARG);
        MPI_Session_finalize(&session);
        CHECK(session == MPI_SESSION_NULL);
    }
    return 0;
}
