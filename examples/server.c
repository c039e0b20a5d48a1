/* Opens a port, prints its name, and adds up the numbers that each client sends.
 * usage: server CLIENTS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Init(&argc, &argv);
    /* A client that dies is then an error code, and the server goes on. */
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name("adder", MPI_INFO_NULL, port);
    printf("%s\n", port);
    fflush(stdout);

    for (int left = argc > 1 ? atoi(argv[1]) : 1; left > 0; left--) {
        MPI_Comm client;
        int sum;
        if (MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &client) != MPI_SUCCESS) continue;
        if (MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, MPI_ROOT, client) == MPI_SUCCESS)
            printf("the sum is %d\n", sum);
        MPI_Comm_disconnect(&client);
    }

    MPI_Unpublish_name("adder", MPI_INFO_NULL, port);
    MPI_Close_port(port);
    return MPI_Finalize();
}
