/* Ports, names and spawns that must fail, on every rank, and leave the job able to go on. */
#include "dynamic.h"

static void bad_ports(int rank) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter, world = MPI_COMM_WORLD;
    CHECK_SAYS(MPI_Comm_connect("tag#0$x$", MPI_INFO_NULL, 0, world, &inter), MPI_ERR_PORT, "tag#0");
    CHECK_CLASS(MPI_Comm_accept("", MPI_INFO_NULL, 0, world, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_connect("", MPI_INFO_NULL, size_of(world), world, &inter), MPI_ERR_ROOT);

    if (rank == 1) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 1, world);
    CHECK_SAYS(MPI_Comm_connect(port, info_of("timeout", "0.05"), 0, world, &inter), MPI_ERR_PORT, "within");
    CHECK_CLASS(MPI_Comm_connect(port, info_of("timeout", "soon"), 0, world, &inter), MPI_ERR_INFO_VALUE);
    char wrong_token[MPI_MAX_PORT_NAME];
    strcpy(wrong_token, port);
    wrong_token[10] = port[10] == '0' ? '1' : '0';
    CHECK_CLASS(MPI_Comm_connect(wrong_token, MPI_INFO_NULL, 0, world, &inter), MPI_ERR_PORT);

    /* The caller that gave up is still in the queue, and is passed over. */
    if (rank == 1) inter = accept_at(port, MPI_COMM_SELF);
    if (rank == 0) CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter), MPI_SUCCESS);
    if (rank < 2) {
        MPI_Comm copy = inter;
        MPI_Comm_disconnect(&inter);
        CHECK_SAYS(MPI_Comm_free(&inter), MPI_ERR_COMM, "disconnected");
        CHECK_SAYS(MPI_Comm_free(&copy), MPI_ERR_COMM, "disconnected");
    }

    /* Closing turns away a caller that waits, and all later ones. */
    if (rank == 1) usleep(50000), MPI_Close_port(port);
    if (rank == 0) CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, world, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Close_port(port), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_disconnect(&world), MPI_ERR_COMM);
}

static void bad_names(void) {
    const char *service = "../a name/with $strange\nletters";
    char port[MPI_MAX_PORT_NAME];
    CHECK_SAYS(MPI_Lookup_name(service, MPI_INFO_NULL, port), MPI_ERR_NAME, "FERRULE_NAME_DIR");
    CHECK_CLASS(MPI_Unpublish_name(service, MPI_INFO_NULL, "text"), MPI_ERR_SERVICE);
    CHECK_CLASS(MPI_Publish_name(service, MPI_INFO_NULL, "text"), MPI_SUCCESS);
    CHECK_CLASS(MPI_Publish_name(service, MPI_INFO_NULL, "other"), MPI_ERR_SERVICE);
    CHECK_CLASS(MPI_Lookup_name(service, MPI_INFO_NULL, port), MPI_SUCCESS);
    CHECK(strcmp(port, "text") == 0);
    CHECK_CLASS(MPI_Unpublish_name(service, MPI_INFO_NULL, "text"), MPI_SUCCESS);
    CHECK_CLASS(MPI_Lookup_name(service, MPI_INFO_NULL, port), MPI_ERR_NAME);
}

static void spawn_fails(char *program, MPI_Info info, const char *words) {
    int codes[2] = {MPI_SUCCESS, MPI_SUCCESS};
    MPI_Comm inter;
    CHECK_SAYS(MPI_Comm_spawn(program, MPI_ARGV_NULL, 2, info, 1, MPI_COMM_WORLD, &inter, codes),
               MPI_ERR_SPAWN, words);
    CHECK_CLASS(codes[1], MPI_ERR_SPAWN);
}

static void bad_spawns(char *self) {
    MPI_Comm inter;
    spawn_fails("no-such-program", MPI_INFO_NULL, "no-such-program");
    spawn_fails("false", MPI_INFO_NULL, "1");
    spawn_fails("true", MPI_INFO_NULL, "MPI_Init");
    spawn_fails(self, info_of("host", "nowhere.invalid"), "nowhere.invalid");
    spawn_fails(self, info_of("wdir", "/no/such/folder"), "/no/such/folder");
    CHECK_CLASS(MPI_Comm_spawn(self, MPI_ARGV_NULL, -1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                               MPI_ERRCODES_IGNORE), MPI_ERR_ARG);
    CHECK_SAYS(MPI_Comm_spawn(self, MPI_ARGV_NULL, 1 << 30, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                              MPI_ERRCODES_IGNORE), MPI_ERR_SPAWN, "limit");

    int codes[4];
    CHECK_CLASS(MPI_Comm_spawn(self, MPI_ARGV_NULL, 4, info_of("soft", "1:3:2"), 0, MPI_COMM_WORLD,
                               &inter, codes), MPI_SUCCESS);
    CHECK(remote_size_of(inter) == 3 && codes[2] == MPI_SUCCESS && codes[3] != MPI_SUCCESS);
    talk_to_all(inter);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    return_errors();
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        talk_to_all(parent);
    } else {
        bad_ports(rank_in(MPI_COMM_WORLD));
        if (rank_in(MPI_COMM_WORLD) == 0) bad_names();
        bad_spawns(argv[0]);
    }
    return MPI_Finalize();
}
