/* Two programs spawned at once, with awkward arguments; one of their ranks spawns in turn. Nobody
 * disconnects. usage: family [HOST] */
#include "dynamic.h"

static char *AWKWARD[] = {"child", "two words", "it's \"quoted\"", "$HOME `x` \\", "", "\xff\n", NULL};

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

static void child(int argc, char **argv, MPI_Comm parent) {
    char folder[4096], name[MPI_MAX_OBJECT_NAME];
    int rank = rank_in(MPI_COMM_WORLD), length;
    MPI_Comm again, grandchild;
    MPI_Comm_get_parent(&again);
    MPI_Comm_get_name(parent, name, &length);
    CHECK(again == parent && strcmp(name, "MPI_COMM_PARENT") == 0);
    CHECK_EQ(attribute(MPI_APPNUM), rank / 2);
    CHECK(attribute(MPI_UNIVERSE_SIZE) >= 3);
    if (rank < 2) {
        for (int at = 0; AWKWARD[at]; at++) CHECK(at + 1 < argc && strcmp(argv[at + 1], AWKWARD[at]) == 0);
    } else {
        CHECK(argc == 1 && strcmp(getcwd(folder, sizeof folder), "/") == 0);
        MPI_Comm_spawn(argv[0], (char *[]){"grandchild", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF,
                       &grandchild, MPI_ERRCODES_IGNORE);
        talk_to_all(grandchild);
    }
    talk_to_all(parent);
}

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Info infos[] = {argc > 1 ? info_of("host", argv[1]) : MPI_INFO_NULL, info_of("wdir", "/")};
        MPI_Comm_spawn_multiple(2, (char *[]){argv[0], argv[0]}, (char **[]){AWKWARD, (char *[]){NULL}},
                                (int[]){2, 1}, infos, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        talk_to_all(other);
    } else if (argc == 2) {
        talk_to_all(other);
        MPI_Finalize();
        /* Its ancestors have finished by now, and must not take it with them. */
        usleep(100000);
        return puts("the grandchild finished") < 0;
    } else {
        child(argc, argv, other);
    }
    return MPI_Finalize();
}
