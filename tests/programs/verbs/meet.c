/* meet server | client PORT | spawn HOST: two jobs exchange 1 MiB each way. */
#include "pattern.h"

enum { BYTES = 1 << 20 };

static void serve(MPI_Comm *inter) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Open_port(MPI_INFO_NULL, port);
    puts(port), fflush(stdout);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, inter);
    MPI_Close_port(port);
}

static void spawn(const char *program, const char *host, MPI_Comm *inter) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, info, 0, MPI_COMM_SELF, inter, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm inter;
    int first = argc > 1 && strcmp(argv[1], "client") != 0;
    if (argc == 1)
        MPI_Comm_get_parent(&inter);
    else if (!first)
        MPI_Comm_connect(argv[2], MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
    else if (argc == 2)
        serve(&inter);
    else
        spawn(argv[0], argv[2], &inter);
    void *buffer = malloc(BYTES);
    pass(first, buffer, BYTES, 1, 0, inter);
    pass(!first, buffer, BYTES, 2, 0, inter);
    MPI_Comm_disconnect(&inter);
    return MPI_Finalize();
}
