/* A parent spawns two jobs, which never connect to each other, and joins all three. */
#include "check.h"

enum { CHILDREN = 2, TAG = 3 };

static MPI_Comm spawn_and_merge(char *program, char *role) {
    MPI_Comm inter, merged;
    MPI_Comm_spawn(program, (char *[]){role, NULL}, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter,
                   MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, 0, &merged);
    return merged;
}

int main(int argc, char **argv) {
    MPI_Init(NULL, NULL);
    MPI_Comm parent, with_first, with_second, inter, everyone;
    MPI_Comm_get_parent(&parent);
    int second = argc > 1 && !strcmp(argv[1], "second");
    if (parent == MPI_COMM_NULL) {
        with_first = spawn_and_merge(argv[0], "first");
        with_second = spawn_and_merge(argv[0], "second");
        MPI_Intercomm_create(with_first, 0, with_second, 1, TAG, &inter);
    } else if (second) {
        MPI_Intercomm_merge(parent, 1, &with_second);
        MPI_Intercomm_create(MPI_COMM_WORLD, 0, with_second, 0, TAG, &inter);
    } else {
        MPI_Intercomm_merge(parent, 1, &with_first);
        MPI_Intercomm_create(with_first, 0, MPI_COMM_NULL, 0, TAG, &inter);
    }
    MPI_Intercomm_merge(inter, second, &everyone);

    int me = rank_in(everyone), all = size_of(everyone);
    CHECK_EQ(all, 1 + 2 * CHILDREN);
    for (int step = 1; step < all; step++) {
        int from = (me + all - step) % all, got;
        MPI_Sendrecv(&me, 1, MPI_INT, (me + step) % all, 0, &got, 1, MPI_INT, from, 0, everyone,
                     MPI_STATUS_IGNORE);
        CHECK_EQ(got, from);
    }
    return MPI_Finalize();
}
