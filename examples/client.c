/* Connects to server.c, and sends it each rank's number, counted from 1.
 * usage: client [PORT]     (without PORT, it looks the server up by name) */
#include <mpi.h>

int main(int argc, char **argv) {
    char found[MPI_MAX_PORT_NAME];
    int rank;
    MPI_Comm server;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc < 2 && rank == 0) MPI_Lookup_name("adder", MPI_INFO_NULL, found);

    MPI_Comm_connect(argc < 2 ? found : argv[1], MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    int number = rank + 1;
    MPI_Reduce(&number, NULL, 1, MPI_INT, MPI_SUM, 0, server);
    MPI_Comm_disconnect(&server);
    return MPI_Finalize();
}
