/* usage: spawn RANKS [HOST]     (start it by an absolute path: it spawns itself)
 * With HOST, the RANKS parents together spawn two children there.
 * Without, each parent spawns one child on its own node, over MPI_COMM_SELF.
 * Children check where they run and report it, so a parent finishes only if they did well. */
#include "scenario.h"

enum { CHILDREN_ON_HOST = 2 };

static void run_child(MPI_Comm parent, const char *wanted_host) {
    int well_placed = strcmp(this_host(), wanted_host) == 0;
    if (!well_placed) fprintf(stderr, "child runs on %s, not on %s\n", this_host(), wanted_host);
    CHECK(sum_over(parent, well_placed) == remote_size_of(parent));
    MPI_Comm_disconnect(&parent);
    MPI_Finalize();
}

static void run_parent(char *program, MPI_Comm spawners, int count, char *host) {
    char *child_argv[] = {"child", host, NULL};
    MPI_Comm children;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(program, child_argv, count, info, 0, spawners, &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(remote_size_of(children) == count);
    CHECK(sum_over(children, 1) == count);
    MPI_Comm_disconnect(&children);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    CHECK(argc == 2 || argc == 3);
    if (strcmp(argv[1], "child") == 0) {
        CHECK(parent != MPI_COMM_NULL);
        run_child(parent, argv[2]);
        return EXIT_SUCCESS;
    }
    CHECK(parent == MPI_COMM_NULL);
    CHECK(size_of(MPI_COMM_WORLD) == atoi(argv[1]));
    if (argc == 3)
        run_parent(argv[0], MPI_COMM_WORLD, CHILDREN_ON_HOST, argv[2]);
    else
        run_parent(argv[0], MPI_COMM_SELF, 1, this_host());
    return finish();
}
